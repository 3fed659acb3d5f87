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

struct Kernels {
  // Applies a function to `count` adjacent elements. `out` may be one of the inputs. Inputs that
  // the function does not take must still be readable.
  void (*map)(Function function, float* out, const float* a, const float* b, const float* c,
              std::size_t count);
  // Folds `count` adjacent elements into `start` with kAdd, kMultiply, kMaximum or kMinimum.
  float (*fold)(Function function, float start, const float* values, std::size_t count);
  void (*multiply)(const Product& product);
};

// Throws std::invalid_argument if this CPU does not support that instruction set.
const Kernels& KernelsNamed(std::string_view name);

}  // namespace hucc::graph
