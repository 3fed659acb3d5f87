// Divides elementwise work on floats into the blocks that its kernel takes, and among threads.
#include <algorithm>
#include <numeric>

#include "graph/operations.h"

namespace hucc::graph {
namespace {
namespace mapping {

using std::int64_t;

// Chunks have up to this many elements. Longer ones would leave the first cache.
constexpr int64_t kChunk = 512, kChunkOfOneInstruction = 4096;
constexpr int64_t kVector = 16;
// With fewer elements than this, times instructions, threads would cost more than they save.
constexpr int64_t kMinParallelWork = 1 << 17;

struct Axis {
  int64_t size;
  Shape strides;  // in each array
};

// Returns at least two axes, merged where the strides allow. The first two are those of a block.
std::vector<Axis> AxesOf(const std::vector<Array>& arrays) {
  std::vector<Axis> given, axes;
  for (std::size_t i = arrays[0].shape.size(); i-- > 0;) {
    if (arrays[0].shape[i] == 1) continue;
    Axis& axis = given.emplace_back(Axis{arrays[0].shape[i], {}});
    for (const Array& array : arrays) axis.strides.push_back(array.strides[i]);
  }
  std::ranges::stable_sort(given, {}, [](const Axis& a) { return std::ranges::max(a.strides); });
  for (const Axis& axis : given) {
    const auto continues = [&](int64_t in, int64_t out) { return in * axes.back().size == out; };
    if (!axes.empty() && std::ranges::equal(axes.back().strides, axis.strides, continues)) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.push_back({1, Shape(arrays.size())});
  if (axes[0].size * axes[1].size < kChunk / 4) {
    std::swap(axes[1], *std::ranges::max_element(axes.begin() + 1, axes.end(), {}, &Axis::size));
  }
  // Short rows are quick only for the arrays in which they follow one another.
  int slow_as_is = 0, slow_if_swapped = 0;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    slow_as_is += axes[1].strides[i] != axes[0].strides[i] * axes[0].size;
    slow_if_swapped += axes[1].strides[i] > 1;
  }
  if (axes[0].size < 8 && axes[1].size >= kVector && slow_if_swapped < slow_as_is) {
    std::swap(axes[0], axes[1]);
  }
  return axes;
}

Operand::Type TypeOf(const Array& array) {
  if (array.dtype == kDTypeOf<float>) return Operand::Type::kFloat;
  if (array.dtype == kDTypeOf<bool>) return Operand::Type::kBool;
  Require(array.dtype == kDTypeOf<std::uint8_t>, "arithmetic needs float32, uint8 or bool arrays");
  return Operand::Type::kByte;
}

// One thread's share.
struct Part {
  Block block;
  std::vector<Instruction> instructions;
  std::vector<Operand> operands;
  std::vector<Axis> axes;

  void Move(const Axis& axis, int64_t count) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const int64_t bytes = operands[i].type == Operand::Type::kFloat ? sizeof(float) : 1;
      operands[i].data =
          static_cast<std::byte*>(operands[i].data) + count * axis.strides[i] * bytes;
    }
  }

  void Run(const Kernels& kernels) {
    block.instructions = instructions.data(), block.operands = operands.data();
    block.length = axes[0].size, block.rows = axes[1].size;
    RunWithin(axes.size() - 1, kernels);
  }

  void RunWithin(std::size_t axis, const Kernels& kernels) {
    if (axis == 1) return kernels.map(block);
    for (int64_t i = 0; i < axes[axis].size; ++i) {
      RunWithin(axis - 1, kernels);
      Move(axes[axis], i + 1 < axes[axis].size ? 1 : -i);
    }
  }
};

// Checks the instructions, and notes what they do with each operand. Returns the number of slots.
int64_t NoteUses(Part& part, std::vector<bool>& is_folded) {
  using enum Function;
  std::vector<Operand>& operands = part.operands;
  std::vector<bool> is_set(Block::kMaxSlots);
  std::size_t slots = operands.size();
  for (const auto& [function, target, a, b, c] : part.instructions) {
    Require(function < kBitAnd || function > kBitXor, "that function does not take floats");
    const auto repeats = [target](const Axis& axis) {
      return axis.size > 1 && axis.strides[target] == 0;
    };
    const bool folds = target < operands.size() && std::ranges::any_of(part.axes, repeats);
    if (folds) {
      Require(a == target && b != target &&
                  (function == kAdd || function == kMultiply || function == kMaximum ||
                   function == kMinimum),
              "only a sum, a product, a maximum or a minimum can accumulate");
      operands[target].access = Operand::Access::kTotals;
      is_folded[b] = true;
    }
    for (const std::size_t input : {a, b, c}) {
      Require(input < operands.size() || is_set[input], "a register is read before it is set");
      if (input < operands.size() && !is_set[input]) operands[input].is_read = true;
    }
    if (target < operands.size()) {
      Require(operands[target].type == Operand::Type::kFloat, "results must be float32");
      operands[target].is_written = true;
    }
    is_set[target] = true;
    slots = std::max<std::size_t>(slots, target + 1);
  }
  const auto is_totals = [&](std::size_t slot) {
    return slot < operands.size() && operands[slot].access == Operand::Access::kTotals;
  };
  for (const auto& [function, target, a, b, c] : part.instructions) {
    Require(!is_totals(b) && (is_totals(target) || !(is_totals(a) || is_totals(c))),
            "totals cannot be read while they accumulate");
  }
  return static_cast<int64_t>(slots);
}

Part WholeOf(std::vector<Instruction> instructions, const std::vector<Array>& arrays) {
  using enum Operand::Access;
  Part part{{}, std::move(instructions), {}, AxesOf(arrays)};
  const Axis &along = part.axes[0], &across = part.axes[1];
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    part.operands.push_back({arrays[i].data, across.strides[i], along.strides[i], TypeOf(arrays[i]),
                             kStaged, false, false});
  }
  std::vector<bool> is_folded(Block::kMaxSlots);
  Block& block = part.block;
  block.slot_count = NoteUses(part, is_folded);
  block.instruction_count = std::ssize(part.instructions), block.operand_count = std::ssize(arrays);
  const int64_t room = (Block::kScratchFloats / block.slot_count - Block::kPadding) / kVector;
  const int64_t chunk =
      std::min(room * kVector, block.instruction_count == 1 ? kChunkOfOneInstruction : kChunk);
  block.chunk_length = std::min(chunk, along.size);
  block.chunk_rows = std::min(chunk / block.chunk_length, across.size);
  const int64_t even_rows = kVector / std::gcd(kVector, along.size);  // they fill whole vectors
  if (block.chunk_rows > even_rows && block.chunk_rows < across.size) {
    block.chunk_rows -= block.chunk_rows % even_rows;
  }
  const int64_t vectors = (block.chunk_rows * block.chunk_length + kVector - 1) / kVector;
  block.pitch = vectors * kVector + Block::kPadding;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    Operand& operand = part.operands[i];
    if (operand.access == kTotals) continue;
    if (block.chunk_rows > 1 && operand.row_stride != operand.stride * along.size) continue;
    if (operand.stride == 1) operand.access = kFlat;
    if (operand.stride == 0 && !is_folded[i]) operand.access = kRepeats;
  }
  return part;
}

// Splits along an axis that is not reduced, so that results do not depend on the threads.
std::vector<Part> Split(const Part& whole, int64_t threads) {
  int64_t work = whole.block.instruction_count;
  for (const Axis& axis : whole.axes) work *= axis.size;
  for (std::size_t index = whole.axes.size(); work >= kMinParallelWork && index-- > 0;) {
    const Axis& axis = whole.axes[index];
    const int64_t unit = index == 0 ? 4 * kVector : 1, units = (axis.size + unit - 1) / unit;
    bool is_reduced = false;
    for (std::size_t i = 0; i < whole.operands.size(); ++i) {
      is_reduced |= whole.operands[i].is_written && axis.strides[i] == 0;
    }
    if (is_reduced || units < 2) continue;
    const int64_t share = (units + threads - 1) / threads * unit;
    std::vector<Part> parts;
    for (int64_t first = 0; first < axis.size; first += share) {
      Part& part = parts.emplace_back(whole);
      part.Move(axis, first);
      part.axes[index].size = std::min(share, axis.size - first);
      for (Operand& operand : part.operands) {  // shortened rows no longer follow one another
        if (index == 0 && whole.block.chunk_rows > 1 && operand.access == Operand::Access::kFlat) {
          operand.access = Operand::Access::kStaged;
        }
      }
    }
    return parts;
  }
  return {whole};
}

}  // namespace mapping
}  // namespace

Operation MapFloats(std::vector<Instruction> instructions, const std::vector<Array>& arrays,
                    const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool) {
  Require(!instructions.empty() && !arrays.empty() && std::ssize(arrays) <= Block::kMaxSlots,
          "elementwise work needs instructions, and from 1 to 256 arrays");
  for (const Array& array : arrays) {
    Require(array.shape == arrays[0].shape, "an operation's arrays must have one shape");
  }
  auto parts = mapping::Split(mapping::WholeOf(std::move(instructions), arrays),
                              static_cast<std::int64_t>(thread_pool->size()));
  if (parts.size() == 1) return [part = parts[0], &kernels]() mutable { part.Run(kernels); };
  return [parts, thread_pool, &kernels]() mutable {
    thread_pool->Run(parts.size(), [&](std::size_t part) { parts[part].Run(kernels); });
  };
}

}  // namespace hucc::graph
