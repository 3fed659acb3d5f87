#pragma once

#include <span>
#include <vector>

#include "core/batch.h"

namespace hucc {

// The upper limit of a leaf's mass. It is low enough that the sum over any replay stays finite.
constexpr float kMaxMass = 1e26f;

// A sum tree for sampling leaves in proportion to their masses. Each node has 16 children, which
// fill one cache line, so a search among a million leaves visits five levels. Sums are always
// recomputed from the children instead of being updated incrementally. They therefore cannot drift,
// and a tree that is rebuilt from the same leaves is bit-identical.
// Threads: use from one thread at a time.
class SumTree {
 public:
  explicit SumTree(std::size_t leaves);

  double total() const { return levels_.back()[0]; }
  float mass(std::size_t leaf) const { return levels_[0][leaf]; }

  // Sets the leaves [first, first + count) to `masses`, or to zero if `masses` is null.
  void SetRange(std::size_t first, std::size_t count, const float* masses);
  // Sets leaf leaves[i] to masses[i]. If a leaf appears twice, the later mass is used. Overwrites
  // `leaves`.
  void Set(std::span<std::size_t> leaves, const float* masses);
  // Writes to `leaves` the leaf that contains each point of the cumulative mass, [0, total). Never
  // selects a leaf with zero mass. Overwrites `points`.
  void Find(std::span<double> points, std::span<std::size_t> leaves) const;

 private:
  void RecomputeSum(std::size_t level, std::size_t node);

  Batch memory_;
  std::vector<float*> levels_;  // leaves first, the root last
};

}  // namespace hucc
