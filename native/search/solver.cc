#include "search/solver.h"

namespace hucc {

void Solver::Start(PublicState root, const double* beliefs) {
  profile_.Start(root, beliefs, depth_);
  const std::size_t size = profile_.tree().nodes.size(), pairs = profile_.table().pairs();
  values_.Reset(size, pairs);
  sums_.Reset(size, pairs);
  regrets_.Reset(method_ == Method::kCfr ? size : 0, pairs);
  mean_values_.Reset(2, pairs);
  iterations_ = 0;
  queried_leaves_.clear();
  for (int player : {0, 1}) AddToSums(player, method_ == Method::kCfr ? 1 : 2);
}

std::size_t Solver::WriteLeafQueries(float* queries) {
  const int player = iterations_ & 1;
  const std::size_t width = profile_.table().query_width();
  const PublicTree& tree = profile_.tree();
  queried_leaves_.resize(tree.leaves.size());
  std::size_t count = 0;
  for (Id id : tree.leaves) {
    queried_leaves_[count] = id;
    count += profile_.IsReachable(tree.nodes[id], player);
  }
  queried_leaves_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    profile_.WriteQuery(tree.nodes[queried_leaves_[i]], player, queries + i * width);
  }
  return count;
}

// Weighting iteration k in proportion to k is equivalent to discounting the earlier iterations, as
// the papers do.
void Solver::Iterate(const float* leaf_values) {
  const int player = iterations_ & 1;
  const auto k = static_cast<double>(iterations_++ / 2 + 1);
  const std::size_t hands = profile_.table().hands();
  for (Id id : queried_leaves_) {
    const double mass = profile_.Mass(profile_.tree().nodes[id], !player);
    for (std::size_t h = 0; h < hands; ++h) values_.Hands(id)[h] = mass * *leaf_values++;
  }

  profile_.BackUp(player, values_, [&](const Node& node, Id id) {
    method_ == Method::kCfr ? MatchRegrets(node, id, k) : BestRespond(node, id);
  });
  profile_.UpdateReach(player);
  AddToSums(player, k + 1);
  if (method_ == Method::kFictitiousPlay) profile_.Adopt(player, sums_);

  for (std::size_t p = 0; p < profile_.table().pairs(); ++p) {
    mean_values_[player][p] += (values_[0][p] - mean_values_[player][p]) * (2 / (k + 1));
  }
}

void Solver::MatchRegrets(const Node& node, Id id, double weight) {
  profile_.ExpectedValue(node, id, values_);
  const Double2 floor = weight * Double2{Profile::kEpsilon, Profile::kEpsilon};
  const std::size_t pairs = profile_.table().pairs(), end = (node.end - node.first) * pairs;
  const Double2* const values = values_[node.first];
  Double2 *const regrets = regrets_[node.first], *const strategy = profile_.strategy()[node.first];
  for (std::size_t p = 0; p < pairs; ++p) {
    const Double2 expected = values_[id][p];
    Double2 total{};
    for (std::size_t i = p; i < end; i += pairs) {
      const Double2 regret = regrets[i] += weight * (values[i] - expected);
      total += strategy[i] = regret > floor ? regret : floor;
    }
    const Double2 scale = 1 / total;
    for (std::size_t i = p; i < end; i += pairs) strategy[i] *= scale;
  }
}

// Replaces the node's strategy with the best response. Ties go to the first action.
void Solver::BestRespond(const Node& node, Id id) {
  profile_.BestValue(node, id, values_);
  for (std::size_t p = 0; p < profile_.table().pairs(); ++p) {
    Double2 left{1, 1};
    for (Id child = node.first; child < node.end; ++child) {
      left -= profile_.strategy()[child][p] =
          values_[child][p] == values_[id][p] ? left : Double2{};
    }
  }
}

void Solver::AddToSums(int player, double weight) {
  for (Id id : profile_.tree().decisions_of[player]) {
    const Node& node = profile_.tree().nodes[id];
    const Double2* reach = profile_.reach()[node.first];
    for (Double2 *sum = sums_[node.first], *end = sums_[node.end]; sum < end; ++sum) {
      *sum += weight * *reach++;
    }
  }
}

const Profile& Solver::Finish() {
  for (int player : {0, 1}) profile_.Adopt(player, sums_);
  return profile_;
}

}  // namespace hucc
