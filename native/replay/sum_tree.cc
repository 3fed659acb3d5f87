#include "replay/sum_tree.h"

#include <algorithm>

namespace hucc {
namespace {

constexpr std::size_t kFanOut = 16;

Spec Levels(std::size_t nodes) {
  Spec levels;
  do {
    nodes = (nodes + kFanOut - 1) / kFanOut;
    levels.push_back(FieldOf<float>("level", {nodes * kFanOut}));
  } while (nodes > 1);
  levels.push_back(FieldOf<float>("root"));
  return levels;
}

// Returns the child that contains `point`, and makes `point` relative to that child. The loop does
// not branch on the data, because the choice is random and would be mispredicted.
std::size_t Descend(const float* children, double& point) {
  double before[kFanOut];
  double sum = 0;
  std::size_t child = 0;
  for (std::size_t i = 0; i < kFanOut; ++i) {
    before[i] = sum;
    sum += children[i];
    child += sum <= point;
  }
  if (child == kFanOut) [[unlikely]] {  // the parent's sum was rounded up
    do --child;
    while (child > 0 && children[child] == 0);
  }
  point -= before[child];
  return child;
}

}  // namespace

SumTree::SumTree(std::size_t leaves) : memory_(Levels(leaves), 1) {
  for (std::byte* level : memory_.columns()) levels_.push_back(reinterpret_cast<float*>(level));
}

void SumTree::RecomputeSum(std::size_t level, std::size_t node) {
  const float* children = levels_[level - 1] + node * kFanOut;
  float quarters[4];
  for (std::size_t i = 0; i < 4; ++i) {
    quarters[i] = (children[i] + children[i + 4]) + (children[i + 8] + children[i + 12]);
  }
  levels_[level][node] = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
}

void SumTree::SetRange(std::size_t first, std::size_t count, const float* masses) {
  if (count == 0) return;
  // Masses that were loaded from a file may be corrupt, and a NaN would make Find return a wrong
  // leaf.
  const auto sanitize = [](float mass) { return mass > 0 ? std::min(mass, kMaxMass) : 0.f; };
  masses ? std::transform(masses, masses + count, levels_[0] + first, sanitize)
         : std::fill_n(levels_[0] + first, count, 0.f);
  std::size_t last = first + count - 1;
  for (std::size_t level = 1; level < levels_.size(); ++level) {
    first /= kFanOut;
    last /= kFanOut;
    for (std::size_t node = first; node <= last; ++node) RecomputeSum(level, node);
  }
}

void SumTree::Set(std::span<std::size_t> leaves, const float* masses) {
  for (std::size_t i = 0; i < leaves.size(); ++i) levels_[0][leaves[i]] = masses[i];
  for (std::size_t level = 1; level < levels_.size(); ++level) {
    // A stratified sample is sorted, so adjacent entries often share a parent. Skip the duplicates.
    std::size_t kept = 0;
    for (std::size_t child : leaves) {
      const std::size_t parent = child / kFanOut;
      const bool repeats = kept > 0 && leaves[kept - 1] == parent;
      leaves[kept] = parent;
      kept += !repeats;
    }
    leaves = leaves.first(kept);
    for (std::size_t node : leaves) RecomputeSum(level, node);
  }
}

void SumTree::Find(std::span<double> points, std::span<std::size_t> leaves) const {
  std::ranges::fill(leaves, 0);
  // Process the whole batch one level at a time, so that the cache misses of different points
  // overlap.
  for (std::size_t level = levels_.size() - 1; level-- > 0;) {
    for (std::size_t i = 0; i < points.size(); ++i) {
      const std::size_t first_child = leaves[i] * kFanOut;
      leaves[i] = first_child + Descend(levels_[level] + first_child, points[i]);
      if (level > 0) __builtin_prefetch(levels_[level - 1] + leaves[i] * kFanOut);
    }
  }
}

}  // namespace hucc
