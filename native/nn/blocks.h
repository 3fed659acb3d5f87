// Between rows, which are `stride` floats apart, and the kernels' feature-major blocks.
#pragma once

#include <cstddef>

namespace hucc {

inline void ToBlock(const float* source, std::size_t stride, std::size_t rows, std::size_t width,
                    float* block, std::size_t block_rows) {
  for (std::size_t f = 0; f < width; ++f) {
    for (std::size_t r = 0; r < rows; ++r) block[f * block_rows + r] = source[r * stride + f];
  }
}

inline void FromBlock(const float* block, std::size_t block_rows, float* target, std::size_t stride,
                      std::size_t rows, std::size_t width) {
  for (std::size_t f = 0; f < width; ++f) {
    for (std::size_t r = 0; r < rows; ++r) target[r * stride + f] = block[f * block_rows + r];
  }
}

}  // namespace hucc
