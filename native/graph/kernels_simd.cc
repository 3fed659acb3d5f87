// The elementwise kernel. It is compiled once per instruction set: see nn/simd.h.
#include "graph/kernels.h"
#include "graph/lanes_simd.h"
#include "graph/math_simd.h"

namespace hucc::graph {
namespace {

using std::int64_t;
constexpr int64_t kWidth = kLanes;

// A slot's chunk. Its vector for element i is at i & mask, so a mask of zero repeats one vector.
struct Slot {
  float* data;
  int64_t mask;
};

struct Extent {
  int64_t rows, length;
};

template <typename Apply>
Floats EachLane(Floats a, Floats b, Apply apply) {
  for (size_t lane = 0; lane < kLanes; ++lane) a[lane] = apply(a[lane], b[lane]);
  return a;
}

HUCC_INLINE Floats OneWhere(Ints condition) { return condition ? Splat(1) : Floats{}; }

HUCC_INLINE Floats Sqrt(Floats x) {
  float lanes[kLanes];
  Store(lanes, x);
  for (float& lane : lanes) lane = __builtin_sqrtf(lane);
  return Load(lanes);
}

// Works on whole vectors, so it may go past `count`. Meanwhile it prefetches from `ahead` on.
HUCC_INLINE void Apply(Function function, float* target, Slot first, Slot second, Slot third,
                       int64_t count, const float* ahead) {
#define HUCC_VECTORS(name, expression)                                         \
  case Function::name:                                                         \
    for (int64_t i = 0; i < count; i += kWidth) {                              \
      const Floats a = Load(first.data + (i & first.mask));                    \
      [[maybe_unused]] const Floats b = Load(second.data + (i & second.mask)); \
      [[maybe_unused]] const Floats c = Load(third.data + (i & third.mask));   \
      __builtin_prefetch(ahead + i);                                           \
      Store(target + i, expression);                                           \
    }                                                                          \
    return
#define HUCC_SCALARS(name, expression) \
  HUCC_VECTORS(name, EachLane(a, b, [](float x, [[maybe_unused]] float y) { return expression; }))
  switch (function) {
    HUCC_VECTORS(kAdd, a + b);
    HUCC_VECTORS(kSubtract, a - b);
    HUCC_VECTORS(kMultiply, a * b);
    HUCC_VECTORS(kAddProduct, a + b * c);
    HUCC_VECTORS(kMaximum, Maximum(a, b));
    HUCC_VECTORS(kMinimum, Minimum(a, b));
    HUCC_VECTORS(kLess, OneWhere(a < b));
    HUCC_VECTORS(kLessEqual, OneWhere(a <= b));
    HUCC_VECTORS(kEqual, OneWhere(a == b));
    HUCC_VECTORS(kNotEqual, OneWhere(a != b));
    HUCC_VECTORS(kWhere, a != 0.f ? b : c);
    HUCC_VECTORS(kAbs, Abs(a));
    HUCC_VECTORS(kDivide, a / b);
    HUCC_VECTORS(kCopy, a);
    HUCC_VECTORS(kRelu, a <= 0.f ? Floats{} : a);
    HUCC_VECTORS(kReluBackward, b <= 0.f ? Floats{} : a);
    HUCC_VECTORS(kTanhBackward, a * (1.f - b * b));
    HUCC_VECTORS(kSqrt, Sqrt(a));
    HUCC_VECTORS(kExp, Exp(a));
    HUCC_VECTORS(kExpm1, Expm1(a));
    HUCC_VECTORS(kLog, Log(a));
    HUCC_VECTORS(kLog1p, Log1p(a));
    HUCC_VECTORS(kTanh, Tanh(a));
    HUCC_VECTORS(kSigmoid, 1.f / (1.f + Exp(-a)));
    HUCC_VECTORS(kErf, Erf(a));
    HUCC_VECTORS(kGelu, Gelu(a));
    HUCC_VECTORS(kFloor, Floor(a));
    HUCC_VECTORS(kRound, Round(a));
    HUCC_SCALARS(kRemainder, __builtin_fmodf(x, y));
    HUCC_SCALARS(kPower, __builtin_powf(x, y));
    HUCC_SCALARS(kAtan2, __builtin_atan2f(x, y));
    HUCC_SCALARS(kLog2, __builtin_log2f(x));
    HUCC_SCALARS(kLog10, __builtin_log10f(x));
    HUCC_SCALARS(kSin, __builtin_sinf(x));
    HUCC_SCALARS(kCos, __builtin_cosf(x));
    default:
      return;
  }
#undef HUCC_SCALARS
#undef HUCC_VECTORS
}

template <size_t kHalf>
constexpr size_t Opposite(size_t lane) {
  return lane ^ kHalf;
}

template <size_t kHalf = kLanes / 2, typename Combine>
HUCC_INLINE float FoldLanes(Floats x, Combine combine) {
  x = combine(x, Shuffle<Opposite<kHalf>>(x, x));
  if constexpr (kHalf > 1) return FoldLanes<kHalf / 2>(x, combine);
  return x[0];
}

template <typename Combine>
HUCC_INLINE float FoldRow(const float* values, int64_t count, float identity, Combine combine) {
  Floats even = Splat(identity), odd = even;
  int64_t i = 0;
  for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
    even = combine(even, Load(values + i));
    odd = combine(odd, Load(values + i + kWidth));
  }
  for (; i < count; i += kWidth) {
    Ints lanes;
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<int>(lane);
    const int left = static_cast<int>(count - i < kWidth ? count - i : kWidth);
    even = combine(even, lanes < left ? LeadingLanes(left).Load(values + i) : Splat(identity));
  }
  return FoldLanes(combine(even, odd), combine);
}

// Folds kVectors vectors of each row into those at `totals`.
template <int64_t kVectors, typename Combine>
HUCC_INLINE void FoldColumns(float* totals, const float* values, Extent chunk, LeadingLanes lanes,
                             Combine combine) {
  Floats sums[kVectors];
  for (int64_t i = 0; i < kVectors; ++i) sums[i] = lanes.Load(totals + i * kWidth);
  for (int64_t row = 0; row < chunk.rows; ++row, values += chunk.length) {
    for (int64_t i = 0; i < kVectors; ++i) {
      sums[i] = combine(sums[i], kVectors == 1 ? lanes.Load(values) : Load(values + i * kWidth));
    }
  }
  for (int64_t i = 0; i < kVectors; ++i) lanes.Store(totals + i * kWidth, sums[i]);
}

template <typename Combine>
void FoldWith(float* totals, const Operand& layout, const float* values, Extent chunk,
              float identity, Combine combine) {
  const auto [rows, length] = chunk;
  const int64_t row_stride = layout.row_stride, stride = layout.stride;
  if (stride == 0 && row_stride == 0) {
    *totals = combine(*totals, FoldRow(values, rows * length, identity, combine));
  } else if (stride == 0 && length >= 8) {
    for (int64_t row = 0; row < rows; ++row, totals += row_stride, values += length) {
      *totals = combine(*totals, FoldRow(values, length, identity, combine));
    }
  } else if (stride == 1) {
    const Extent together{row_stride == 0 ? rows : 1, length};
    for (int64_t row = 0; row < rows;
         row += together.rows, totals += row_stride, values += length) {
      int64_t i = 0;
      for (; i + 4 * kWidth <= length; i += 4 * kWidth) {
        FoldColumns<4>(totals + i, values + i, together, LeadingLanes(kWidth), combine);
      }
      for (; i < length; i += kWidth) {
        const LeadingLanes lanes(length - i < kWidth ? length - i : kWidth);
        FoldColumns<1>(totals + i, values + i, together, lanes, combine);
      }
    }
  } else {
    for (int64_t i = 0; i < length; ++i, totals += stride, ++values) {
      for (int64_t row = 0; row < rows; ++row) {
        totals[row * row_stride] = combine(totals[row * row_stride], values[row * length]);
      }
    }
  }
}

void Fold(Function function, float* totals, const Operand& layout, const float* values,
          Extent chunk) {
  const auto with = [&](float identity, auto combine) {
    FoldWith(totals, layout, values, chunk, identity, combine);
  };
  switch (function) {
    case Function::kMultiply:
      return with(1, [](auto a, auto b) { return a * b; });
    case Function::kMaximum:
      return with(-kInfinity, [](auto a, auto b) { return (a > b) | (a != a) ? a : b; });
    case Function::kMinimum:
      return with(kInfinity, [](auto a, auto b) { return (a < b) | (a != a) ? a : b; });
    default:
      return with(0, [](auto a, auto b) { return a + b; });
  }
}

HUCC_INLINE Ints LoadBytes(const std::uint8_t* source) {
#if defined(__AVX512F__)
  return (Ints)_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128((const __m128i*)source));
#elif defined(__AVX2__)
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)source));
#else
  return Ints{source[0], source[1], source[2], source[3]};
#endif
}

// Copies a chunk to adjacent floats, and may write up to a vector past them.
void StageBytes(float* __restrict target, const std::uint8_t* source, const Operand& layout,
                Extent chunk) {
  const int64_t stride = layout.stride;
  const int most = layout.type == Operand::Type::kBool ? 1 : 255;
  Store(target + chunk.rows * chunk.length, Floats{});
  if (layout.row_stride == stride * chunk.length) chunk = {1, chunk.rows * chunk.length};
  for (int64_t row = 0; row < chunk.rows; ++row, target += chunk.length) {
    const std::uint8_t* const from = source + row * layout.row_stride;
    int64_t i = 0;
    for (; stride == 1 && i + kWidth <= chunk.length; i += kWidth) {
      const Ints values = LoadBytes(from + i);
      Store(target + i, __builtin_convertvector(values < most ? values : Ints{} + most, Floats));
    }
    for (; i < chunk.length; ++i) {
      const int value = from[i * stride];
      target[i] = static_cast<float>(value < most ? value : most);
    }
  }
}

void Stage(float* target, const float* source, const Operand& layout, Extent chunk) {
  const int64_t stride = layout.stride, row_stride = layout.row_stride;
  if (row_stride == stride * chunk.length) chunk = {1, chunk.rows * chunk.length};
  const auto [rows, length] = chunk;
  const int64_t whole = (length - 1) / kWidth * kWidth;
  const LeadingLanes last(length - whole);
  if (stride > 1) Store(target + rows * length, Floats{});
  for (int64_t row = 0; row < rows; ++row, target += length, source += row_stride) {
    if (stride == 0) {
      for (int64_t i = 0; i < length; i += kWidth) Store(target + i, Splat(*source));
    } else if (stride == 1) {
      for (int64_t i = 0; i < whole; i += kWidth) Store(target + i, Load(source + i));
      Store(target + whole, last.Load(source + whole));
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) target[i] = source[i * stride];
    }
  }
}

void Unstage(float* target, const Operand& layout, const float* source, Extent chunk) {
  const int64_t stride = layout.stride, row_stride = layout.row_stride;
  if (row_stride == stride * chunk.length) chunk = {1, chunk.rows * chunk.length};
  const auto [rows, length] = chunk;
  const int64_t whole = (length - 1) / kWidth * kWidth;
  const LeadingLanes last(length - whole);
  for (int64_t row = 0; row < rows; ++row, target += row_stride, source += length) {
    if (stride == 1) {
      for (int64_t i = 0; i < whole; i += kWidth) Store(target + i, Load(source + i));
      last.Store(target + whole, Load(source + whole));
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) target[i * stride] = source[i];
    }
  }
}

HUCC_INLINE void MapChunk(const Block& block, int64_t row, int64_t first, Extent chunk,
                          float* scratch, Slot* slots) {
  using enum Operand::Access;
  const int64_t count = chunk.rows * chunk.length;
  const bool is_whole = count % kWidth == 0, is_first = row == 0 && first == 0;
  bool writes_back = false;
  // Each instruction prefetches the next chunk of one array, so that loads overlap arithmetic.
  const float* flat[Block::kMaxSlots];
  int64_t flat_count = 0;
  for (int64_t i = 0; i < block.operand_count; ++i) {
    const Operand& operand = block.operands[i];
    const int64_t offset = row * operand.row_stride + first * operand.stride;
    float* const own = scratch + i * block.pitch;
    if (operand.type != Operand::Type::kFloat) {
      StageBytes(own, static_cast<const std::uint8_t*>(operand.data) + offset, operand, chunk);
      slots[i] = {own, -1};
      continue;
    }
    float* const at = static_cast<float*>(operand.data) + offset;
    if (operand.access == kTotals || (operand.access == kFlat && is_whole)) {
      slots[i] = {at, -1};
      if (operand.access == kFlat && first + 2 * count <= block.length) flat[flat_count++] = at;
      continue;
    }
    if (operand.access == kRepeats) {
      if (operand.is_read && (is_first || offset != 0)) Store(own, Splat(*at));
      slots[i] = {own, 0};
    } else {
      const bool is_kept = row > 0 && operand.row_stride == 0 && block.chunk_rows > 1;
      if (operand.is_read && !is_kept) Stage(own, at, operand, chunk);
      slots[i] = {own, -1};
    }
    writes_back |= operand.is_written;
  }
  for (int64_t i = 0; i < block.instruction_count; ++i) {
    const auto [function, target, a, b, c] = block.instructions[i];
    if (target < block.operand_count && block.operands[target].access == kTotals) {
      Fold(function, slots[target].data, block.operands[target], slots[b].data, chunk);
    } else {
      Apply(function, slots[target].data, slots[a], slots[b], slots[c], count,
            i < flat_count ? flat[i] + count : slots[target].data);
    }
  }
  for (int64_t i = 0; writes_back && i < block.operand_count; ++i) {
    const Operand& operand = block.operands[i];
    if (!operand.is_written || slots[i].data != scratch + i * block.pitch) continue;
    float* const at =
        static_cast<float*>(operand.data) + row * operand.row_stride + first * operand.stride;
    if (count == 1) {
      *at = *slots[i].data;
    } else {
      Unstage(at, operand, slots[i].data, chunk);
    }
  }
}

void Map(const Block& block) {
  alignas(64) float scratch[Block::kScratchFloats];
  Slot slots[Block::kMaxSlots];
  for (int64_t i = block.operand_count; i < block.slot_count; ++i) {
    slots[i] = {scratch + i * block.pitch, -1};
  }
  const auto least = [](int64_t a, int64_t b) { return a < b ? a : b; };
  for (int64_t row = 0; row < block.rows; row += block.chunk_rows) {
    for (int64_t first = 0; first < block.length; first += block.chunk_length) {
      const Extent chunk{least(block.chunk_rows, block.rows - row),
                         least(block.chunk_length, block.length - first)};
      MapChunk(block, row, first, chunk, scratch, slots);
    }
  }
}

}  // namespace

#define HUCC_DEFINE_KERNELS_NAMED(isa) extern const Kernels kKernels_##isa = {Map}
#define HUCC_DEFINE_KERNELS(isa) HUCC_DEFINE_KERNELS_NAMED(isa)
HUCC_DEFINE_KERNELS(HUCC_ISA);

}  // namespace hucc::graph
