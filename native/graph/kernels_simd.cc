// This file is compiled once per instruction set: see nn/simd.h.
#include "graph/kernels.h"
#include "graph/math_simd.h"

namespace hucc::graph {
namespace {

using Index = std::int64_t;

// Loads up to kLanes floats. The remaining lanes hold `filler`.
Floats LoadSome(const float* source, size_t count, float filler) {
  float lanes[kLanes];
  for (size_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : filler;
  return Load(lanes);
}

template <typename Apply>
void MapVectors(const Rows (&arrays)[4], Index rows, size_t length, Apply apply) {
  const Rows target = arrays[0], first = arrays[1], second = arrays[2], third = arrays[3];
  for (Index row = 0; row < rows; ++row) {
    // An input that repeats is read again and again from one vector.
    float repeated[3][kLanes];
    const auto start = [row](const Rows& input, float* vector) -> const float* {
      if (!input.repeats) return input.data + row * input.row_stride;
      Store(vector, Splat(input.data[row * input.row_stride]));
      return vector;
    };
    const float *a = start(first, repeated[0]), *b = start(second, repeated[1]);
    const float* c = start(third, repeated[2]);
    const size_t a_step = first.repeats ? 0 : kLanes, b_step = second.repeats ? 0 : kLanes;
    const size_t c_step = third.repeats ? 0 : kLanes;
    float* out = target.data + row * target.row_stride;
    size_t left = length;
    for (; left >= kLanes; left -= kLanes, out += kLanes, a += a_step, b += b_step, c += c_step) {
      Store(out, apply(Load(a), Load(b), Load(c)));
    }
    if (left == 0) continue;
    const Floats last = apply(LoadSome(a, left, 1), LoadSome(b, left, 1), LoadSome(c, left, 1));
    for (size_t lane = 0; lane < left; ++lane) out[lane] = last[lane];
  }
}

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

void Map(Function function, const Rows (&arrays)[4], Index rows, size_t length) {
#define HUCC_VECTORS(name, expression)                                                   \
  case Function::name:                                                                   \
    return MapVectors(arrays, rows, length,                                              \
                      [](Floats a, [[maybe_unused]] Floats b, [[maybe_unused]] Floats c) \
                          __attribute__((always_inline)) -> Floats { return expression; })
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
    HUCC_VECTORS(kSqrt, Sqrt(a));
    HUCC_VECTORS(kExp, Exp(a));
    HUCC_VECTORS(kExpm1, Expm1(a));
    HUCC_VECTORS(kLog, Log(a));
    HUCC_VECTORS(kLog1p, Log1p(a));
    HUCC_VECTORS(kTanh, Tanh(a));
    HUCC_VECTORS(kSigmoid, 1.f / (1.f + Exp(-a)));
    HUCC_VECTORS(kErf, Erf(a));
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
}

template <typename Combine>
HUCC_INLINE float FoldVectors(float start, const float* values, size_t count, float identity,
                              Combine combine) {
  Floats even = Splat(identity), odd = even;
  size_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = combine(even, Load(values + i));
    odd = combine(odd, Load(values + i + kLanes));
  }
  for (; i < count; i += kLanes) {
    even = combine(
        even, i + kLanes <= count ? Load(values + i) : LoadSome(values + i, count - i, identity));
  }
  Floats all = combine(even, odd);
#pragma GCC unroll 4
  for (size_t half = kLanes / 2; half > 0; half /= 2) {
    Floats swapped;
#pragma GCC unroll 16
    for (size_t lane = 0; lane < kLanes; ++lane) swapped[lane] = all[lane ^ half];
    all = combine(all, swapped);
  }
  return combine(Splat(start), all)[0];
}

void Fold(Function function, Rows totals, Rows values, Index rows, size_t length) {
  const auto with = [&](float identity, auto combine) {
    for (Index row = 0; row < rows; ++row) {
      float& total = totals.data[row * totals.row_stride];
      total = FoldVectors(total, values.data + row * values.row_stride, length, identity, combine);
    }
  };
  switch (function) {
    case Function::kMultiply:
      return with(1, [](Floats a, Floats b) { return a * b; });
    case Function::kMaximum:
      return with(-kInfinity, [](Floats a, Floats b) { return Maximum(a, b); });
    case Function::kMinimum:
      return with(kInfinity, [](Floats a, Floats b) { return Minimum(a, b); });
    default:
      return with(0, [](Floats a, Floats b) { return a + b; });
  }
}

}  // namespace

#define HUCC_DEFINE_KERNELS_NAMED(isa) extern const Kernels kKernels_##isa = {Map, Fold}
#define HUCC_DEFINE_KERNELS(isa) HUCC_DEFINE_KERNELS_NAMED(isa)
HUCC_DEFINE_KERNELS(HUCC_ISA);

}  // namespace hucc::graph
