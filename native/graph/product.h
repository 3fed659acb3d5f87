// The matrix product's kernels. They are compiled once per instruction set: see nn/simd.h.
// Threads: every function here is thread-safe.
#pragma once

#include <cstdint>

namespace hucc::graph {

// A matrix whose strides count floats.
struct Matrix {
  float* data = nullptr;
  std::int64_t row_stride = 0, column_stride = 1;
};

// What a product does with its sums. The last two multiply them by the activation's derivative,
// which they take from its saved output.
enum class Epilogue { kNone, kRelu, kTanh, kReluBackward, kTanhBackward };

// c = epilogue(start + a * b). The columns of c must be adjacent.
struct Product {
  Matrix c, a, b;
  std::int64_t rows, columns, depth;
  Matrix start{};  // none, a bias with a row stride of zero, or any matrix, which may be c
  Epilogue epilogue = Epilogue::kNone;
  Matrix saved{};
  // Tables of offsets, each of which replaces a stride unless it is null. With them, a[r, k] is
  // a.data[a_rows[r] + a_depths[k]], so a product can be a convolution of a channels-last image.
  // c_rows also serves `saved`, and a `start` that is not a bias.
  const std::int32_t *a_rows = nullptr, *a_depths = nullptr, *b_depths = nullptr, *c_rows = nullptr;
  // Whether each element of a and b is two bfloat16 values, which are neighbours along the depth.
  bool has_pairs = false;
  // Whether b is still float32, and is paired as it is read. Its row stride is that between pairs.
  // Its rows or its columns must be adjacent, and the columns and the depth multiples of 16.
  bool rounds_b = false;
  // Whether b is too large for the cache and meets few rows, so that fetching it sets the pace. The
  // sums then have another order, so all shares of a product must agree on this.
  bool streams_b = false;

  // The SIMD lanes normally run along the columns of c. These two forms take no tables.
  // With few columns, it is quicker to compute the transpose of c. There may be up to 32.
  bool transposes = false;
  // With few rows (after transposing), the lanes run along the depth. Its elements must then be
  // adjacent in both a and b.
  bool uses_dots = false;
};

inline constexpr std::int64_t kMaxTransposedColumns = 32;
// With at most this many rows of a, copying b to a panel would take longer than it saves.
inline constexpr std::int64_t kFewRows = 32;
// A larger matrix is likely to come from the main memory.
inline constexpr std::int64_t kUncachedFloats = 500'000;

struct ProductKernels {
  std::int64_t lanes;
  void (*multiply)(const Product& product);
  // Rounds first[i] and second[i] to bfloat16, and puts them in the low and the high half of
  // pairs[i], for each i below `count`. The three strides are those of the three arrays.
  void (*pair)(float* pairs, const float* first, const float* second,
               const std::int64_t (&strides)[3], std::int64_t count);
};

}  // namespace hucc::graph
