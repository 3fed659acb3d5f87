// What the elementwise kernel works on. It is an interpreter: it applies each of a few instructions
// to a chunk of elements that fits the first cache, and then goes on to the next chunk.
#pragma once

#include <cstdint>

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
  kCopy,
  kRelu,
  kReluBackward,  // this and the next multiply a by the derivative where the output is b
  kTanhBackward,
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
  kGelu,
  kSin,
  kCos,
  kFloor,
  kRound,  // halves go to the even neighbour
};

// target = function(a, b, c). Those are slots: first the arrays, and then registers, which last
// only for a chunk. Slots that the function does not take must still exist.
struct Instruction {
  Function function;
  std::uint8_t target, a, b, c;
};

// An array's part in a block. Its strides count elements.
struct Operand {
  enum class Type : std::uint8_t { kFloat, kByte, kBool };
  enum class Access : std::uint8_t {
    kFlat,     // a chunk is adjacent floats
    kRepeats,  // a chunk is one element
    kStaged,   // a chunk is copied to scratch memory, and back if it is written
    kTotals,   // an instruction folds its b into it
  };
  void* data;
  std::int64_t row_stride, stride;
  Type type;
  Access access;
  bool is_read, is_written;
};

// Instructions for `rows` rows of `length` elements. A chunk is whole rows, or a part of one row.
struct Block {
  static constexpr std::int64_t kMaxSlots = 256, kScratchFloats = 16384, kPadding = 16;

  const Instruction* instructions;
  const Operand* operands;
  std::int64_t instruction_count, operand_count, slot_count;
  std::int64_t rows, length, chunk_rows, chunk_length;
  std::int64_t pitch;  // the floats of scratch memory for each slot: a chunk, and kPadding more
};

}  // namespace hucc::graph
