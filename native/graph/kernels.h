// The SIMD kernels of a Program. Like those of nn/kernels.h, they are compiled once per instruction
// set.
// Threads: every function here is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/product.h"

namespace hucc::graph {

// An elementwise function of up to three inputs: a, b and c. Comparisons give 0 or 1.
enum class Function {
  // Of floats or integers.
  kAdd,
  kSubtract,
  kMultiply,
  kAddProduct,  // a + b * c
  kMaximum,     // NaN if either is
  kMinimum,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,
  kWhere,  // a ? b : c
  kAbs,
  kDivide,     // integers are rounded toward zero
  kRemainder,  // has the sign of a
  // Of integers only.
  kBitAnd,
  kBitOr,
  kBitXor,
  // Of floats only.
  kPower,
  kAtan2,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kLog2,  // this and the next are exact for powers of their base
  kLog10,
  kTanh,
  kSigmoid,
  kErf,
  kSin,
  kCos,
  kFloor,
  kRound,  // halves go to the even neighbour
};

// Rows of floats. The elements of a row are adjacent, unless they are all the same one.
struct Rows {
  float* data;
  std::int64_t row_stride;  // in floats
  bool repeats;             // whether each row is one element, repeated
};

struct Kernels {
  // Sets arrays[0] to a function of the other three. It may be one of them, and must not repeat.
  // Inputs that the function does not take must still be readable.
  void (*map)(Function function, const Rows (&arrays)[4], std::int64_t rows, std::size_t length);
  // Folds each row of `values`, which must not repeat, into the one element of that row of
  // `totals`. The function is kAdd, kMultiply, kMaximum or kMinimum.
  void (*fold)(Function function, Rows totals, Rows values, std::int64_t rows, std::size_t length);
};

// Throws std::invalid_argument if this CPU does not support that instruction set.
const Kernels& KernelsNamed(std::string_view name);
// Returns the product's kernels for the same instruction set. If it cannot multiply pairs of
// bfloat16 on this CPU, those for pairs emulate that.
const ProductKernels& ProductKernelsOf(const Kernels& kernels, bool for_pairs);

}  // namespace hucc::graph
