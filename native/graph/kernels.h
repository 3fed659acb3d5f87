// The SIMD kernels of a Program. Like those of nn/kernels.h, they are compiled once per instruction
// set.
// Threads: every function here is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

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

// A matrix whose strides count floats.
struct Matrix {
  float* data;
  std::int64_t row_stride, column_stride;
};

// c = a * b, or c += a * b. The columns of c must be adjacent.
struct Product {
  Matrix c, a, b;
  std::int64_t rows, columns, depth;
  bool accumulates;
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
  void (*multiply)(const Product& product);
};

// Throws std::invalid_argument if this CPU does not support that instruction set.
const Kernels& KernelsNamed(std::string_view name);

}  // namespace hucc::graph
