#include "graph/strided.h"

#include <algorithm>

namespace hucc::graph {

Array Array::Within(std::span<std::byte> memory, DType dtype, std::int64_t offset, Shape shape,
                    Shape strides) {
  Require(offset >= 0 && shape.size() == strides.size(), "an array's layout is malformed");
  std::size_t last = CheckedProduct(offset, 1), elements = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Require(shape[axis] > 0 && strides[axis] >= 0, "an array is empty or has a negative stride");
    if (shape[axis] == 1) strides[axis] = 0;
    last += CheckedProduct(shape[axis] - 1, strides[axis]);
    elements = CheckedProduct(elements, shape[axis]);
  }
  Require(CheckedProduct(last + 1, dtype.bytes) <= memory.size(), "an array exceeds its buffer");
  Require(reinterpret_cast<std::uintptr_t>(memory.data()) % dtype.bytes == 0,
          "an array is not aligned");
  return {memory.data() + offset * dtype.bytes, dtype, std::move(shape), std::move(strides)};
}

float* Array::Floats(std::size_t count) const {
  std::int64_t elements = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; elements *= shape[axis]) {
    Require(shape[axis] == 1 || strides[axis] == elements, "an array must be contiguous");
  }
  Require(dtype == kDTypeOf<float> && static_cast<std::size_t>(elements) == count,
          "an array has the wrong dtype or size");
  return reinterpret_cast<float*>(data);
}

RowLoop::RowLoop(std::span<const Array> arrays) {
  Require(!arrays.empty() && arrays.size() <= kMaxArrays, "an operation takes one to four arrays");
  const Shape& shape = arrays[0].shape;
  std::vector<Axis> axes(shape.size());
  for (std::size_t i = 0; i < kMaxArrays; ++i) {
    const Array& array = arrays[std::min(i, arrays.size() - 1)];
    Require(array.shape == shape, "an operation's arrays must have one shape");
    starts_[i] = array.data;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      axes[axis].size = shape[axis];
      axes[axis].steps[i] = array.strides[axis] * static_cast<std::int64_t>(array.dtype.bytes);
    }
  }
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::stable_sort(axes, {}, [](const Axis& axis) { return std::ranges::max(axis.steps); });
  for (const Axis& axis : axes) {
    const auto continues = [&](const Axis& inner) {
      return std::ranges::equal(inner.steps, axis.steps,
                                [&](auto step, auto outer) { return step * inner.size == outer; });
    };
    if (!outer_.empty() && continues(outer_.back())) {
      outer_.back().size *= axis.size;
    } else {
      outer_.push_back(axis);
    }
  }
  Require(outer_.size() <= kMaxAxes, "an operation has too many axes");
  if (outer_.empty()) return;
  // A strided row is slower than a contiguous one, but quicker than many very short ones.
  constexpr std::int64_t kShortRow = 16;
  auto row = outer_.begin();
  if (row->size < kShortRow) row = std::ranges::max_element(outer_, {}, &Axis::size);
  row_ = *row;
  outer_.erase(row);
}

}  // namespace hucc::graph
