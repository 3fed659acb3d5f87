// Copies between row-major arrays and the kernels' feature-major blocks, [width, block_rows].
// `stride` is the number of floats between consecutive rows of the row-major array.
#pragma once

#include <algorithm>
#include <cstddef>

namespace hucc {

// Calls visit(row, feature) for every element. It visits a whole cache line of each row at a time,
// because rows that are a multiple of the page size apart would evict each other from the cache.
template <typename Visit>
void ForEachCell(std::size_t rows, std::size_t width, Visit visit) {
  constexpr std::size_t kLine = 16;
  if (width < kLine) {
    for (std::size_t f = 0; f < width; ++f) {
      for (std::size_t r = 0; r < rows; ++r) visit(r, f);
    }
    return;
  }
  for (std::size_t first = 0; first < width; first += kLine) {
    for (std::size_t r = 0; r < rows; ++r) {
      for (std::size_t f = first; f < std::min(first + kLine, width); ++f) visit(r, f);
    }
  }
}

inline void ToBlock(const float* source, std::size_t stride, std::size_t rows, std::size_t width,
                    float* block, std::size_t block_rows) {
  ForEachCell(rows, width,
              [=](auto r, auto f) { block[f * block_rows + r] = source[r * stride + f]; });
}

inline void FromBlock(const float* block, std::size_t block_rows, float* target, std::size_t stride,
                      std::size_t rows, std::size_t width) {
  ForEachCell(rows, width,
              [=](auto r, auto f) { target[r * stride + f] = block[f * block_rows + r]; });
}

}  // namespace hucc
