#include "search/recursive_policy.h"

#include <cmath>
#include <utility>

namespace hucc {
namespace {

using Id = PublicTree::Id;

// The iteration at this fraction of the distribution.
std::int64_t StopAt(double fraction, std::int64_t iterations) {
  const std::int64_t choices = iterations / 2;
  const double mass = fraction * static_cast<double>(choices) * static_cast<double>(choices + 1);
  return 2 * std::min(static_cast<std::int64_t>((std::sqrt(1 + 4 * mass) - 1) / 2), choices - 1);
}

void Softmax(const float* logits, const PublicTree& tree, const PublicTree::Node& node,
             std::size_t hand, Rows& strategy) {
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
  Require(first <= end && end <= samples, "the samples are out of range");
  whole_.Grow(subgames_->table().game(), {}, kWholeGame);
  sums_.Reset(whole_.nodes.size(), subgames_->table().pairs());
}

// The first subgame is the same for all samples, so its stops are spread evenly over them.
std::int64_t PolicySum::StopOf(const Job& job) const {
  double fraction = Rng(Rng(seed_ + job.sample).Bits() + job.root).Uniform();
  if (job.root == 0) {
    fraction = (static_cast<double>(job.sample) + fraction) / static_cast<double>(samples_);
  }
  return StopAt(fraction, subgames_->options().iterations);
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
    subgames[batch_.size()].Start(whole_.nodes[job.root].state, job.beliefs.data());
    stops_.push_back(StopOf(job));
    batch_.push_back(std::move(job));
  }
}

bool PolicySum::Advance() {
  constexpr std::int64_t kIterations = 64;
  if (subgames_->Run(stops_, kIterations)) return true;
  for (std::size_t i = 0; i < batch_.size(); ++i) Absorb(batch_[i], (*subgames_)[i].played());
  StartBatch();
  return !batch_.empty();
}

void PolicySum::Absorb(const Job& job, const Profile& played) {
  const PublicTree& tree = played.tree();
  const std::size_t hands = played.table().hands();
  std::vector<Id> places(tree.nodes.size(), job.root);
  std::vector<std::vector<double>> reach(tree.nodes.size(), job.reach);
  for (Id id : tree.decisions) {
    const PublicTree::Node& node = tree.nodes[id];
    for (Id child = node.first; child < node.end; ++child) {
      places[child] = whole_.nodes[places[id]].first + (child - node.first);
      reach[child] = reach[id];
      double* own = &reach[child][node.state.player * hands];
      for (std::size_t h = 0; h < hands; ++h) {
        sums_.Hands(places[child])[h] += own[h] *= played.strategy().Hands(child)[h];
      }
    }
  }
  for (Id id : tree.leaves) {
    // Where neither player would come, this sample has no weight.
    if (std::ranges::max(reach[id]) <= Profile::kNegligible) continue;
    jobs_.push_back({places[id], job.sample, job.beliefs, std::move(reach[id])});
    played.WriteBeliefs(tree.nodes[id], jobs_.back().beliefs.data());
  }
}

void ChancesAt(std::span<const Turn> turns, Subgames& subgames, double* chances) {
  const GameTable& table = subgames.table();
  Require(turns.size() <= subgames.size(), "there are more turns than subgames");
  const std::size_t actions = table.game().actions();
  std::fill_n(chances, turns.size() * actions, 0.0);
  struct Walk {
    std::size_t row, taken;
    Rng rng;
    PublicState state;
    std::vector<double> beliefs;
  };
  std::vector<Walk> walks;
  for (const Turn& turn : turns) {
    Require(turn.hand < table.hands(), "there is no such hand");
    walks.push_back({walks.size(), 0, Rng(turn.seed), {}, table.priors()});
  }
  while (!walks.empty()) {
    std::vector<std::int64_t> stops;
    for (Walk& walk : walks) {
      subgames[stops.size()].Start(walk.state, walk.beliefs.data());
      stops.push_back(StopAt(walk.rng.Uniform(), subgames.options().iterations));
    }
    subgames.Run(stops, subgames.options().iterations);
    std::vector<Walk> deeper;
    for (std::size_t i = 0; i < walks.size(); ++i) {
      Walk& walk = walks[i];
      const Turn& turn = turns[walk.row];
      const Profile& played = subgames[i].played();
      const PublicTree& tree = played.tree();
      Id id = 0;
      while (tree.nodes[id].decides() && walk.taken < turn.history.size()) {
        id = tree.Child(id, turn.history[walk.taken++]);
      }
      const PublicTree::Node& node = tree.nodes[id];
      Require(!node.state.over, "a history ends the game, so there is nothing to decide");
      for (Id child = node.first; child < node.end; ++child) {
        chances[walk.row * actions + tree.nodes[child].action] =
            played.strategy().Hands(child)[turn.hand];
      }
      if (node.decides()) continue;
      walk.state = node.state;
      played.WriteBeliefs(node, walk.beliefs.data());
      deeper.push_back(std::move(walk));
    }
    walks = std::move(deeper);
  }
}

void Imitate(Function& network, Profile& profile) {
  constexpr std::size_t kMostRows = 4096;
  const GameTable& table = profile.table();
  const PublicTree& tree = profile.tree();
  const std::size_t hands = table.hands(), actions = table.game().actions();
  Subgames::RequireNetwork(network, table, hands * actions);
  Batch queries(network.inputs(), kMostRows), logits(network.outputs(), kMostRows);
  Rng unused;
  std::span<const Id> left = tree.decisions;
  while (!left.empty()) {
    // Those before the first one's children have beliefs that are already settled.
    const std::span level(left.begin(), std::ranges::lower_bound(left, tree.nodes[left[0]].first));
    left = left.subspan(level.size());
    for (std::size_t first = 0; first < level.size(); first += kMostRows) {
      const std::span ids = level.subspan(first, std::min(kMostRows, level.size() - first));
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
    for (int player : {0, 1}) profile.Spread(player);
  }
}

}  // namespace hucc
