#include "search/forest.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "core/rescale.h"

namespace hucc {
namespace {

// The minimum range for normalizing Q-values, so that noise is not magnified when all are similar.
constexpr float kMinQRange = 0.01f;
constexpr float kGumbelVisits = 50;  // c_visit in Danihelka et al. (2022)

// Returns the visit count of the action to select in each simulation. Each round divides its
// simulations equally among the remaining candidates, and then keeps the better half.
std::vector<std::int32_t> SequentialHalvingSchedule(std::size_t candidates,
                                                    std::size_t simulations) {
  const std::size_t rounds = std::max<std::size_t>(std::bit_width(candidates - 1), 1);
  std::vector<std::int32_t> order;
  for (std::int32_t visits = 0; order.size() < simulations;) {
    const std::size_t each = std::max<std::size_t>(simulations / (rounds * candidates), 1);
    for (std::size_t i = 0; i < each; ++i) order.insert(order.end(), candidates, visits++);
    if (candidates > 2) candidates = std::max<std::size_t>(candidates / 2, 2);
  }
  return order;
}

const Forest::Options& Checked(const Forest::Options& options) {
  Require(std::min({options.actions, options.simulations, options.horizon}) >= 1 &&
              std::max(options.actions, options.simulations) <= 1 << 20,
          "actions and simulations must be from 1 to 2^20, and the horizon at least 1");
  Require(options.noise_share >= 0 && options.noise_share <= 1 && options.noise_alpha > 0 &&
              options.noise_alpha < INFINITY,
          "noise_share must be from 0 to 1, and noise_alpha must be positive and finite");
  return options;
}

template <typename T>
Field Storage(std::size_t count) {
  return FieldOf<std::uint8_t>("storage", {count, sizeof(T)});
}

}  // namespace

Forest::Forest(Options options, const float* roots, const bool* legal, std::size_t trees,
               std::uint64_t seed)
    : options_(Checked(options)),
      rng_(seed),
      storage_({Storage<Node>(options.simulations + 1),
                Storage<Edge>((options.simulations + 1) * options.actions),
                Storage<float>(options.simulations + 1), Storage<float>(options.actions)},
               trees),
      request_({FieldOf<std::int64_t>("parent"), FieldOf<std::int64_t>("action"),
                FieldOf<float>("goes_on", {1})},
               trees),
      halving_schedules_(std::min(options.candidates, options.actions) + 1),
      scratch_(options.actions) {
  for (double n = 0; puct_factors_.size() <= options.simulations; ++n) {
    puct_factors_.push_back(
        static_cast<float>(std::sqrt(n) * (1.25 + std::log((n + 19653) / 19652))));
  }
  for (std::size_t t = 0; t < trees; ++t) {
    trees_.push_back(
        {reinterpret_cast<Node*>(storage_.At(0, t)), reinterpret_cast<Edge*>(storage_.At(1, t)),
         reinterpret_cast<float*>(storage_.At(2, t)), reinterpret_cast<float*>(storage_.At(3, t))});
    const float* output = roots + t * (2 + options.actions);
    Expand(trees_[t], 0, output, legal ? legal + t * options.actions : nullptr);
    trees_[t].nodes[0].value_sum = trees_[t].nodes[0].predicted_value;
    trees_[t].nodes[0].visits = 1;
    AddRootNoise(trees_[t], output + 2);
    SelectLeaf(t);
  }
}

float Forest::Tree::Normalize(float q) const { return std::clamp((q - low) * scale, 0.f, 1.f); }

std::span<Forest::Edge> Forest::Edges(const Tree& tree, std::size_t node) const {
  return {tree.edges + node * options_.actions, options_.actions};
}

// Sets a node's priors and values from the model's output. If a root has no legal action, as at an
// episode's last observation, every action is allowed.
void Forest::Expand(Tree& tree, std::size_t node, const float* output, const bool* legal) {
  const std::span<Edge> edges = Edges(tree, node);
  const float* logits = output + 2;
  if (legal && std::none_of(legal, legal + edges.size(), std::identity())) legal = nullptr;
  float largest = -INFINITY, total = 0;
  for (std::size_t a = 0; a < edges.size(); ++a) {
    if (!legal || legal[a]) largest = std::max(largest, logits[a]);
  }
  for (std::size_t a = 0; a < edges.size(); ++a) {
    const bool allowed = !legal || legal[a];
    edges[a].prior = allowed ? std::exp(logits[a] - largest) : -1;
    total += allowed ? edges[a].prior : 0;
  }
  Require(std::isfinite(total + output[0] + output[1]),
          "the model returned NaN or infinity. Training has diverged: try a lower optim.lr");
  const float inverse_total = 1 / total;
  for (Edge& edge : edges) edge.prior *= inverse_total;
  tree.nodes[node].value_prefix = static_cast<float>(InverseRescale(output[0]));
  tree.nodes[node].predicted_value = static_cast<float>(InverseRescale(output[1]));
}

void Forest::AddRootNoise(Tree& tree, const float* logits) {
  const std::span<Edge> edges = Edges(tree, 0);
  if (options_.candidates) {
    for (std::size_t a = 0; a < edges.size(); ++a) {
      const double noise = options_.explores ? -std::log(-std::log(rng_.Uniform() + 1e-300)) : 0;
      tree.gumbels[a] = logits[a] + static_cast<float>(noise);
      tree.candidates += edges[a].prior >= 0 && tree.candidates < options_.candidates;
    }
    std::vector<std::int32_t>& order = halving_schedules_[tree.candidates];
    if (order.empty()) order = SequentialHalvingSchedule(tree.candidates, options_.simulations);
  } else if (options_.explores) {  // Dirichlet
    float total = 0;
    for (std::size_t a = 0; a < edges.size(); ++a) {
      const double draw = edges[a].prior < 0 ? 0 : rng_.Gamma(options_.noise_alpha) + 1e-30;
      total += scratch_[a] = static_cast<float>(draw);
    }
    for (std::size_t a = 0; a < edges.size(); ++a) {
      float& prior = edges[a].prior;
      if (prior >= 0) prior += options_.noise_share * (scratch_[a] / total - prior);
    }
  }
}

void Forest::Simulate(const float* outputs) {
  Require(simulations_done_ < options_.simulations,
          "the search is over: all its simulations are done");
  const std::size_t leaf = simulations_done_ + 1;
  for (std::size_t t = 0; t < trees_.size(); ++t) {
    Expand(trees_[t], leaf, outputs + t * (2 + options_.actions), nullptr);
  }
  ++simulations_done_;
  for (std::size_t t = 0; t < trees_.size(); ++t) {
    BackUp(trees_[t], leaf);
    if (simulations_done_ < options_.simulations) SelectLeaf(t);
  }
}

void Forest::BackUp(Tree& tree, std::size_t leaf) {
  Node& leaf_node = tree.nodes[leaf];
  const Node& parent_node = tree.nodes[leaf_node.parent];
  leaf_node.reward = leaf_node.value_prefix -
                     (parent_node.depth % options_.horizon ? parent_node.value_prefix : 0);
  float value = leaf_node.predicted_value;
  for (auto index = static_cast<std::int32_t>(leaf);;) {
    Node& node = tree.nodes[index];
    node.value_sum += value;
    ++node.visits;
    if (index == 0) break;
    Edge& edge = Edges(tree, node.parent)[node.action];
    edge.q = node.reward + options_.gamma * node.value_sum / static_cast<float>(node.visits);
    edge.visits = node.visits;
    edge.child = index;
    tree.qs[index] = edge.q;
    value = node.reward + options_.gamma * value;
    index = node.parent;
  }
  // Recompute the bounds from the current Q-values. Running bounds would preserve early errors.
  float low = tree.qs[1], high = low;
  for (std::size_t index = 2; index <= leaf; ++index) {
    low = std::min(low, tree.qs[index]);
    high = std::max(high, tree.qs[index]);
  }
  tree.low = high > low ? low : 0;
  tree.scale = high > low ? 1 / std::max(high - low, kMinQRange) : 1;
}

void Forest::SelectLeaf(std::size_t index) {
  const Tree& tree = trees_[index];
  std::int32_t node = 0;
  std::size_t action = 0;
  for (float mean_q = 0;; node = Edges(tree, node)[action].child) {
    action = !options_.candidates ? SelectByPuct(tree, node, mean_q)
             : node == 0
                 ? BestCandidate(tree, halving_schedules_[tree.candidates][simulations_done_])
                 : SelectByImprovedPolicy(tree, node);
    if (!Edges(tree, node)[action].child) break;
  }
  const std::int32_t depth = tree.nodes[node].depth + 1;
  tree.nodes[simulations_done_ + 1] = {node, static_cast<std::int32_t>(action), depth, 0, 0, 0, 0,
                                       0};
  *reinterpret_cast<std::int64_t*>(request_.At(0, index)) = node * trees_.size() + index;
  *reinterpret_cast<std::int64_t*>(request_.At(1, index)) = action;
  *reinterpret_cast<float*>(request_.At(2, index)) = depth % options_.horizon != 0;
}

// `mean_q` is the estimated Q-value of unvisited children. It holds the parent's estimate on entry,
// and this node's on return.
std::size_t Forest::SelectByPuct(const Tree& tree, std::size_t node, float& mean_q) {
  const std::span<Edge> edges = Edges(tree, node);
  const std::int32_t visits = tree.nodes[node].visits - 1;
  if (visits == 0 && node > 0) return rng_.Below(edges.size());  // all are tied
  float total = mean_q;
  int count = node > 0;
  for (const Edge& edge : edges) {
    total += edge.q;  // 0 until it is visited
    count += edge.visits > 0;
  }
  mean_q = total / static_cast<float>(std::max(count, 1));

  float best = -1;
  std::size_t chosen = 0, ties = 0;
  for (std::size_t a = 0; a < edges.size(); ++a) {
    const Edge& edge = edges[a];
    if (edge.prior < 0) continue;
    const float score = tree.Normalize(edge.visits ? edge.q : mean_q) +
                        edge.prior * puct_factors_[visits] / static_cast<float>(1 + edge.visits);
    if (score == best && rng_.Below(++ties) == 0) chosen = a;
    const bool better = score > best;
    chosen = better ? a : chosen;
    ties = better ? 1 : ties;
    best = std::max(best, score);
  }
  return chosen;
}

// The completed Q-value of an unvisited action mixes the node's predicted value with the Q-values
// of its visited actions.
void Forest::CompleteQs(const Tree& tree, std::size_t node) {
  const std::span<Edge> edges = Edges(tree, node);
  float mass = 0, total = 0;
  std::int32_t max_visits = 0;
  for (const Edge& edge : edges) {
    const float weight = edge.visits ? edge.prior + 1e-30f : 0;
    mass += weight;
    total += weight * edge.q;
    max_visits = std::max(max_visits, edge.visits);
  }
  const Node& current = tree.nodes[node];
  const auto visits = static_cast<float>(current.visits);
  const float mixed =
      (current.predicted_value + (max_visits ? (visits - 1) * (total / mass) : 0)) / visits;
  const float factor = (kGumbelVisits + static_cast<float>(max_visits)) * options_.gumbel_scale;
  for (std::size_t a = 0; a < edges.size(); ++a) {
    scratch_[a] = factor * tree.Normalize(edges[a].visits ? edges[a].q : mixed);
  }
}

void Forest::ImprovePolicy(const Tree& tree, std::size_t node) {
  CompleteQs(tree, node);
  const std::span<Edge> edges = Edges(tree, node);
  float largest = -INFINITY, total = 0;
  for (std::size_t a = 0; a < edges.size(); ++a) {
    if (edges[a].prior > 0) largest = std::max(largest, scratch_[a]);
  }
  for (std::size_t a = 0; a < edges.size(); ++a) {
    total += scratch_[a] =
        edges[a].prior > 0 ? edges[a].prior * std::exp(scratch_[a] - largest) : 0;
  }
  for (float& probability : scratch_) probability /= total;
}

// Returns the action whose fraction of the visits is furthest below its probability.
std::size_t Forest::SelectByImprovedPolicy(const Tree& tree, std::size_t node) {
  ImprovePolicy(tree, node);
  const std::span<Edge> edges = Edges(tree, node);
  for (std::size_t a = 0; a < edges.size(); ++a) {
    scratch_[a] -=
        static_cast<float>(edges[a].visits) / static_cast<float>(tree.nodes[node].visits);
  }
  return std::ranges::max_element(scratch_) - scratch_.begin();
}

// Returns the best of the root's legal actions that have exactly `visits` visits.
std::size_t Forest::BestCandidate(const Tree& tree, std::int32_t visits) {
  CompleteQs(tree, 0);
  const std::span<Edge> edges = Edges(tree, 0);
  for (std::size_t a = 0; a < edges.size(); ++a) {
    const bool is_eligible = edges[a].prior >= 0 && edges[a].visits == visits;
    scratch_[a] = is_eligible ? scratch_[a] + tree.gumbels[a] : -INFINITY;
  }
  return std::ranges::max_element(scratch_) - scratch_.begin();
}

Batch Forest::Result() {
  Require(simulations_done_ > 0, "the search has no result before its first simulation");
  const std::size_t actions = options_.actions;
  Batch result({FieldOf<float>("prior", {actions}), FieldOf<float>("visits", {actions}),
                FieldOf<float>("policy", {actions}), FieldOf<float>("value"),
                FieldOf<std::int64_t>("action")},
               trees_.size());
  for (std::size_t t = 0; t < trees_.size(); ++t) {
    const Tree& tree = trees_[t];
    const std::span<Edge> edges = Edges(tree, 0);
    const auto row = [&](std::size_t field) {
      return reinterpret_cast<float*>(result.At(field, t));
    };
    if (options_.candidates) ImprovePolicy(tree, 0);
    for (std::size_t a = 0; a < actions; ++a) {
      row(0)[a] = std::max(edges[a].prior, 0.f);
      row(1)[a] = static_cast<float>(edges[a].visits);
      row(2)[a] =
          options_.candidates ? scratch_[a] : row(1)[a] / static_cast<float>(simulations_done_);
    }
    *row(3) = tree.nodes[0].value_sum / static_cast<float>(tree.nodes[0].visits);
    const auto most_visited = std::ranges::max_element(
        edges, {}, [](const Edge& edge) { return std::pair(edge.visits, edge.q); });
    *reinterpret_cast<std::int64_t*>(result.At(4, t)) =
        options_.candidates ? BestCandidate(tree, most_visited->visits)
                            : most_visited - edges.begin();
  }
  return result;
}

}  // namespace hucc
