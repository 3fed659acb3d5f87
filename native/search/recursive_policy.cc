#include "search/recursive_policy.h"

#include <cmath>
#include <utility>

namespace hucc {
namespace {

using Id = PublicTree::Id;

// Returns the stopping iteration at quantile `fraction` of its distribution.
std::int64_t StopIteration(double fraction, std::int64_t iterations) {
  const std::int64_t choices = iterations / 2;
  const double mass = fraction * static_cast<double>(choices) * static_cast<double>(choices + 1);
  return 2 * std::min(static_cast<std::int64_t>((std::sqrt(1 + 4 * mass) - 1) / 2), choices - 1);
}

void Softmax(const float* logits, const PublicTree& tree, const PublicTree::Node& node,
             std::size_t hand, NodeValues& strategy) {
  float largest = -INFINITY;
  for (Id child = node.first; child < node.end; ++child) {
    largest = std::max(largest, logits[tree.nodes[child].action]);
  }
  double total = 0;
  for (Id child = node.first; child < node.end; ++child) {
    total += strategy.Hands(child)[hand] = std::exp(logits[tree.nodes[child].action] - largest);
  }
  for (Id child = node.first; child < node.end; ++child) strategy.Hands(child)[hand] /= total;
}

}  // namespace

PolicySum::PolicySum(std::shared_ptr<Subgames> subgames, std::uint64_t seed, std::size_t first,
                     std::size_t end, std::size_t samples)
    : subgames_(std::move(subgames)), seed_(seed), next_(first), end_(end), samples_(samples) {
  Require(first <= end && end <= samples, "the sample range must satisfy first <= end <= samples");
  full_tree_.Build(subgames_->table().game(), {}, kWholeGame);
  sums_.Reset(full_tree_.nodes.size(), subgames_->table().pairs());
}

// Every sample has the same first subgame, so its stopping iterations are stratified over the
// samples.
std::int64_t PolicySum::StopIterationOf(const Job& job) const {
  double fraction = Rng(Rng(seed_ + job.sample).Bits() + job.root).Uniform();
  if (job.root == 0) {
    fraction = (static_cast<double>(job.sample) + fraction) / static_cast<double>(samples_);
  }
  return StopIteration(fraction, subgames_->options().iterations);
}

void PolicySum::StartBatch() {
  Subgames& subgames = *subgames_;
  const std::vector<double>& priors = subgames.table().priors();
  while (jobs_.size() < subgames.size() && next_ < end_) {
    jobs_.push_back({0, next_++, priors, std::vector(priors.size(), 1.0)});
  }
  batch_.clear();
  stops_.clear();
  for (; batch_.size() < subgames.size() && !jobs_.empty(); jobs_.pop_back()) {
    Job& job = jobs_.back();
    subgames[batch_.size()].Start(full_tree_.nodes[job.root].state, job.beliefs.data());
    stops_.push_back(StopIterationOf(job));
    batch_.push_back(std::move(job));
  }
}

bool PolicySum::Advance() {
  constexpr std::int64_t kIterations = 64;
  if (subgames_->Run(stops_, kIterations)) return true;
  for (std::size_t i = 0; i < batch_.size(); ++i) Accumulate(batch_[i], (*subgames_)[i].profile());
  StartBatch();
  return !batch_.empty();
}

void PolicySum::Accumulate(const Job& job, const Profile& profile) {
  const PublicTree& tree = profile.tree();
  const std::size_t hands = profile.table().hands();
  std::vector<Id> full_tree_ids(tree.nodes.size(), job.root);
  std::vector<std::vector<double>> reach(tree.nodes.size(), job.reach);
  for (Id id : tree.decisions) {
    const PublicTree::Node& node = tree.nodes[id];
    for (Id child = node.first; child < node.end; ++child) {
      full_tree_ids[child] = full_tree_.nodes[full_tree_ids[id]].first + (child - node.first);
      reach[child] = reach[id];
      double* own = &reach[child][node.state.player * hands];
      for (std::size_t h = 0; h < hands; ++h) {
        sums_.Hands(full_tree_ids[child])[h] += own[h] *= profile.strategy().Hands(child)[h];
      }
    }
  }
  for (Id id : tree.leaves) {
    // If neither player reaches this leaf, the sample has no weight below it.
    if (std::ranges::max(reach[id]) <= Profile::kMinReach) continue;
    jobs_.push_back({full_tree_ids[id], job.sample, job.beliefs, std::move(reach[id])});
    profile.WriteBeliefs(tree.nodes[id], jobs_.back().beliefs.data());
  }
}

void ActionProbabilities(std::span<const Turn> turns, Subgames& subgames, double* probabilities) {
  const GameTable& table = subgames.table();
  Require(turns.size() <= subgames.size(), "there are more turns than subgames");
  const std::size_t actions = table.game().actions();
  std::fill_n(probabilities, turns.size() * actions, 0.0);
  struct Walk {
    std::size_t row, taken;
    Rng rng;
    PublicState state;
    std::vector<double> beliefs;
  };
  std::vector<Walk> walks;
  for (const Turn& turn : turns) {
    Require(turn.hand < table.hands(), "a hand index is out of range");
    walks.push_back({walks.size(), 0, Rng(turn.seed), {}, table.priors()});
  }
  while (!walks.empty()) {
    std::vector<std::int64_t> stops;
    for (Walk& walk : walks) {
      subgames[stops.size()].Start(walk.state, walk.beliefs.data());
      stops.push_back(StopIteration(walk.rng.Uniform(), subgames.options().iterations));
    }
    subgames.Run(stops, subgames.options().iterations);
    std::vector<Walk> deeper;
    for (std::size_t i = 0; i < walks.size(); ++i) {
      Walk& walk = walks[i];
      const Turn& turn = turns[walk.row];
      const Profile& profile = subgames[i].profile();
      const PublicTree& tree = profile.tree();
      Id id = 0;
      while (tree.nodes[id].is_decision() && walk.taken < turn.history.size()) {
        id = tree.Child(id, turn.history[walk.taken++]);
      }
      const PublicTree::Node& node = tree.nodes[id];
      Require(!node.state.over, "a history ends the game, so there is nothing to decide");
      for (Id child = node.first; child < node.end; ++child) {
        probabilities[walk.row * actions + tree.nodes[child].action] =
            profile.strategy().Hands(child)[turn.hand];
      }
      if (node.is_decision()) continue;
      walk.state = node.state;
      profile.WriteBeliefs(node, walk.beliefs.data());
      deeper.push_back(std::move(walk));
    }
    walks = std::move(deeper);
  }
}

void Imitate(Function& network, Profile& profile) {
  constexpr std::size_t kMaxRows = 4096;
  const GameTable& table = profile.table();
  const PublicTree& tree = profile.tree();
  const std::size_t hands = table.hands(), actions = table.game().actions();
  Subgames::RequireNetwork(network, table, hands * actions);
  Batch queries(network.inputs(), kMaxRows), logits(network.outputs(), kMaxRows);
  Rng unused;
  std::span<const Id> left = tree.decisions;
  while (!left.empty()) {
    // Process one depth at a time. The nodes that precede the first remaining node's children
    // already have their final beliefs.
    const std::span level(left.begin(), std::ranges::lower_bound(left, tree.nodes[left[0]].first));
    left = left.subspan(level.size());
    for (std::size_t first = 0; first < level.size(); first += kMaxRows) {
      const std::span ids = level.subspan(first, std::min(kMaxRows, level.size() - first));
      for (std::size_t row = 0; row < ids.size(); ++row) {
        const PublicTree::Node& node = tree.nodes[ids[row]];
        profile.WriteQuery(node, node.state.player, reinterpret_cast<float*>(queries.At(0, row)));
      }
      network.Call(std::as_const(queries).columns(), logits.columns(), ids.size(), unused);
      for (std::size_t i = 0; i < ids.size() * hands; ++i) {
        Softmax(reinterpret_cast<const float*>(logits.At(0)) + i * actions, tree,
                tree.nodes[ids[i / hands]], i % hands, profile.strategy());
      }
    }
    for (int player : {0, 1}) profile.UpdateReach(player);
  }
}

}  // namespace hucc
