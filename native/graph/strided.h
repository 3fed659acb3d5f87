// Strided arrays, and loops over several of them at once.
#pragma once

#include <array>
#include <span>

#include "core/spec.h"

namespace hucc::graph {

using Shape = std::vector<std::int64_t>;

// A view of memory that someone else owns. Strides count elements, and are never negative.
struct Array {
  std::byte* data;
  DType dtype;
  Shape shape, strides;

  // Returns a view that starts `offset` elements into `memory`. Throws std::invalid_argument unless
  // it has at least one element, and all its elements are aligned and lie within `memory`.
  static Array Within(std::span<std::byte> memory, DType dtype, std::int64_t offset, Shape shape,
                      Shape strides);
  // Returns the address of its floats. Throws std::invalid_argument unless they are contiguous and
  // number `count`.
  float* Floats(std::size_t count) const;
};

// Visits the elements of up to four arrays of one shape, a row at a time. It merges and reorders
// the axes to make the rows long, so elements are visited in no particular order.
// Threads: immutable, and therefore thread-safe.
class RowLoop {
 public:
  static constexpr std::size_t kMaxArrays = 4, kMaxAxes = 8;
  using Pointers = std::array<std::byte*, kMaxArrays>;

  // Throws std::invalid_argument if the shapes differ, or there are too many arrays or axes.
  explicit RowLoop(std::span<const Array> arrays);

  std::int64_t length() const { return row_.size; }
  // Returns the number of bytes between a row's elements in that array.
  std::int64_t step(std::size_t array) const { return row_.steps[array]; }

  // Calls visit(pointers) with the start of each row in each array. If there are fewer than four
  // arrays, the last one is repeated.
  template <typename Visit>
  void ForEachRow(Visit visit) const {
    ForEachFrom(0, visit);
  }

  // A block is the rows along the innermost of the other axes.
  std::int64_t block_rows() const { return outer_.empty() ? 1 : outer_[0].size; }
  std::int64_t row_step(std::size_t array) const {
    return outer_.empty() ? 0 : outer_[0].steps[array];
  }
  // Calls visit(pointers) with the start of each block.
  template <typename Visit>
  void ForEachBlock(Visit visit) const {
    ForEachFrom(outer_.empty() ? 0 : 1, visit);
  }

 private:
  template <typename Visit>
  void ForEachFrom(std::size_t first_axis, Visit visit) const {
    Pointers pointers = starts_;
    std::array<std::int64_t, kMaxAxes> position{};
    while (true) {
      visit(pointers);
      std::size_t axis = first_axis;
      for (; axis < outer_.size() && ++position[axis] == outer_[axis].size; ++axis) {
        Move(pointers, outer_[axis], 1 - position[axis]);
        position[axis] = 0;
      }
      if (axis == outer_.size()) return;
      Move(pointers, outer_[axis], 1);
    }
  }

  struct Axis {
    std::int64_t size = 1;
    std::array<std::int64_t, kMaxArrays> steps{};  // in bytes
  };

  static void Move(Pointers& pointers, const Axis& axis, std::int64_t count) {
    for (std::size_t i = 0; i < kMaxArrays; ++i) pointers[i] += count * axis.steps[i];
  }

  Pointers starts_{};
  Axis row_;
  std::vector<Axis> outer_;  // the innermost first
};

}  // namespace hucc::graph
