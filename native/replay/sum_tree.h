#pragma once

#include <span>
#include <vector>

#include "core/batch.h"

namespace hucc {

// Low enough that the sum over any replay stays finite.
constexpr float kLargestMass = 1e26f;

// Finds the leaf at a point of the leaves' cumulative mass. A node has 16 children, one cache line,
// so a million leaves take five steps. Sums are recomputed and never adjusted: they cannot drift,
// and a tree rebuilt from the same leaves is the same to the bit.
// Threads: one at a time.
class SumTree {
 public:
  explicit SumTree(std::size_t leaves);

  double total() const { return levels_.back()[0]; }
  float mass(std::size_t leaf) const { return levels_[0][leaf]; }

  // Sets a run of leaves; to zero if `masses` is null.
  void SetRun(std::size_t first, std::size_t count, const float* masses);
  // Sets scattered leaves; of two masses for one leaf the later wins. Overwrites `leaves`.
  void Set(std::span<std::size_t> leaves, const float* masses);
  // The leaf at each point of [0, total), never one without mass. Overwrites `points`.
  void Find(std::span<double> points, std::span<std::size_t> leaves) const;

 private:
  void Resum(std::size_t level, std::size_t node);

  Batch memory_;
  std::vector<float*> levels_;  // leaves first, the root last
};

}  // namespace hucc
