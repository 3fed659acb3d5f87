// Vector versions of libm's functions, accurate to a few units in the last place. They treat zero,
// infinity and NaN as libm does.
#pragma once

#include "graph/lanes_simd.h"

namespace hucc {
namespace {

constexpr float kInfinity = __builtin_inff();

HUCC_INLINE Floats Abs(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

HUCC_INLINE Floats WithSignOf(Floats magnitude, Floats x) {
  return (Floats)((Ints)magnitude | ((Ints)x & ~0x7fffffff));
}

// A NaN in x remains.
HUCC_INLINE Floats AtLeast(Floats x, Floats floor) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, floor, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(floor, x);
#else
  return x < floor ? floor : x;
#endif
}

template <size_t kCount>
HUCC_INLINE Floats Polynomial(Floats x, const float (&highest_first)[kCount]) {
  Floats sum = Splat(highest_first[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < kCount; ++i) sum = sum * x + highest_first[i];
  return sum;
}

// e^r - 1, for |r| < 0.35.
HUCC_INLINE Floats SmallExpm1(Floats r) {
  return r * Polynomial(r, {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f});
}

HUCC_INLINE Floats Exp(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  x = x < -105.f ? Splat(-105.f) : x;
  x = x > 89.f ? Splat(89.f) : x;
  const Floats rounded = x * 1.44269504f + kRounder, whole = rounded - kRounder;
  // log 2 is split in two, so that the first product is exact.
  const Floats r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  // The power of two is applied in two halves, so that it can underflow and overflow.
  const Ints power = (Ints)rounded - (Ints)Splat(kRounder), half = power >> 1;
  return (SmallExpm1(r) + 1.f) * (Floats)((half + 127) << 23) *
         (Floats)((power - half + 127) << 23);
}

HUCC_INLINE Floats Expm1(Floats x) { return Abs(x) < 0.34f ? SmallExpm1(x) : Exp(x) - 1.f; }

HUCC_INLINE Floats Log(Floats x) {
  const Floats at_edge = x == 0.f ? Splat(-kInfinity) : x > 0.f ? x : Splat(__builtin_nanf(""));
  return (x > 0.f) & (x < kInfinity) ? 0.69314718f * Log2(x) : at_edge;
}

HUCC_INLINE Floats Log1p(Floats x) {
  // The factor x / (sum - 1) corrects for the rounding of the sum.
  const Floats sum = 1.f + x;
  return (sum == 1.f) | (x == kInfinity) ? x : Log(sum) * (x / (sum - 1.f));
}

HUCC_INLINE Floats Tanh(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves a biased exponent in the low bits
  const Floats power = AtLeast(Abs(x) * -2.88539008f, Splat(-30.f));  // of two
  const Floats rounded = power + kRounder, r = power - (rounded - kRounder);
  const auto scale = (Floats)((Words)rounded << 23);
  const Floats series = Polynomial(r, {0.000154035239f, 0.00133907434f, 0.00961823761f,
                                       0.0555035733f, 0.240226492f, 0.693147182f});
  const Floats t = series * (r * scale) + (scale - 1.f);  // e^(-2 |x|) - 1
  return WithSignOf(Abs(t / (t + 2.f)), x);
}

// The Taylor series near zero, and otherwise formula 7.1.26 of Abramowitz and Stegun.
HUCC_INLINE Floats Erf(Floats x) {
  const Floats square = x * x, t = 1.f / (1.f + 0.3275911f * Abs(x));
  const Floats series =
      1.12837917f * x *
      Polynomial(square, {-1.f / 1320, 1.f / 216, -1.f / 42, 0.1f, -1.f / 3, 1.f});
  const Floats tail =
      t * Polynomial(t, {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f});
  return square < 0.25f ? series : WithSignOf(1.f - tail * Exp(-square), x);
}

// x * Phi(x), to within 1e-6. The polynomial approximates log2(Phi(-|x|)). Phi(-|x|) is negligible
// for |x| > 6.
HUCC_INLINE Floats Gelu(Floats x) {
  Floats magnitude = Abs(x);
  magnitude = magnitude < 6.f ? magnitude : Splat(6.f);
  Floats tail = Splat(-0.00047885268f);
  constexpr float kTerms[] = {0.0071269529f, -0.051944692f, -0.45984856f, -1.1508638f, -1.0000245f};
  for (float term : kTerms) tail = tail * magnitude + term;
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const Floats rounded = tail + kRounder, rest = tail - (rounded - kRounder);
  const Floats power = Polynomial(rest, {0.0013390863f, 0.0096760319f, 0.055503571f, 0.24022107f,
                                         0.69314719f, 1.0000001f});  // 2^rest
  return AtLeast(x, Floats{}) - magnitude * (Floats)((Words)power + ((Words)rounded << 23));
}

HUCC_INLINE Floats Round(Floats x) {
  return Abs(x) < 0x1p23f ? WithSignOf((Abs(x) + 0x1p23f) - 0x1p23f, x) : x;
}

HUCC_INLINE Floats Floor(Floats x) {
  const Floats nearest = Round(x);
  return nearest > x ? nearest - 1.f : nearest;
}

HUCC_INLINE Floats Maximum(Floats a, Floats b) { return (a > b) | (a != a) ? a : b; }

HUCC_INLINE Floats Minimum(Floats a, Floats b) { return (a < b) | (a != a) ? a : b; }

}  // namespace
}  // namespace hucc
