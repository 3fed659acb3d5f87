#include "search/solver.h"

namespace hucc {

void Solver::Start(PublicState root, const double* beliefs) {
  played_.Start(root, beliefs, depth_);
  const std::size_t size = played_.tree().nodes.size(), pairs = played_.table().pairs();
  values_.Reset(size, pairs);
  sums_.Reset(size, pairs);
  regrets_.Reset(method_ == Method::kCfr ? size : 0, pairs);
  mean_values_.Reset(2, pairs);
  iterations_ = 0;
  asked_.clear();
  for (int player : {0, 1}) AddToSums(player, method_ == Method::kCfr ? 1 : 2);
}

std::size_t Solver::Ask(float* queries) {
  const int player = iterations_ & 1;
  const std::size_t width = played_.table().query_width();
  const PublicTree& tree = played_.tree();
  asked_.resize(tree.leaves.size());
  std::size_t count = 0;
  for (Id id : tree.leaves) {
    asked_[count] = id;
    count += played_.Matters(tree.nodes[id], player);
  }
  asked_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    played_.WriteQuery(tree.nodes[asked_[i]], player, queries + i * width);
  }
  return count;
}

// Weights that grow with k equal the papers' discounts of all that came before.
void Solver::Iterate(const float* answers) {
  const int player = iterations_ & 1;
  const auto k = static_cast<double>(iterations_++ / 2 + 1);
  const std::size_t hands = played_.table().hands();
  for (Id id : asked_) {
    const double mass = played_.Mass(played_.tree().nodes[id], !player);
    for (std::size_t h = 0; h < hands; ++h) values_.Hands(id)[h] = mass * *answers++;
  }

  played_.BackUp(player, values_, [&](const Node& node, Id id) {
    method_ == Method::kCfr ? MatchRegrets(node, id, k) : Respond(node, id);
  });
  played_.Spread(player);
  AddToSums(player, k + 1);
  if (method_ == Method::kFictitiousPlay) played_.Adopt(player, sums_);

  for (std::size_t p = 0; p < played_.table().pairs(); ++p) {
    mean_values_[player][p] += (values_[0][p] - mean_values_[player][p]) * (2 / (k + 1));
  }
}

void Solver::MatchRegrets(const Node& node, Id id, double weight) {
  played_.Expect(node, id, values_);
  const Pair floor = weight * Pair{Profile::kFloor, Profile::kFloor};
  const std::size_t pairs = played_.table().pairs(), end = (node.end - node.first) * pairs;
  const Pair* const values = values_[node.first];
  Pair *const regrets = regrets_[node.first], *const strategy = played_.strategy()[node.first];
  for (std::size_t p = 0; p < pairs; ++p) {
    const Pair expected = values_[id][p];
    Pair total{};
    for (std::size_t i = p; i < end; i += pairs) {
      const Pair regret = regrets[i] += weight * (values[i] - expected);
      total += strategy[i] = regret > floor ? regret : floor;
    }
    const Pair scale = 1 / total;
    for (std::size_t i = p; i < end; i += pairs) strategy[i] *= scale;
  }
}

// Puts the best response in place of the strategy. Of equally good actions it takes the first.
void Solver::Respond(const Node& node, Id id) {
  played_.Maximize(node, id, values_);
  for (std::size_t p = 0; p < played_.table().pairs(); ++p) {
    Pair left{1, 1};
    for (Id child = node.first; child < node.end; ++child) {
      left -= played_.strategy()[child][p] = values_[child][p] == values_[id][p] ? left : Pair{};
    }
  }
}

void Solver::AddToSums(int player, double weight) {
  for (Id id : played_.tree().decisions_of[player]) {
    const Node& node = played_.tree().nodes[id];
    const Pair* reach = played_.reach()[node.first];
    for (Pair *sum = sums_[node.first], *end = sums_[node.end]; sum < end; ++sum) {
      *sum += weight * *reach++;
    }
  }
}

const Profile& Solver::Finish() {
  for (int player : {0, 1}) played_.Adopt(player, sums_);
  return played_;
}

}  // namespace hucc
