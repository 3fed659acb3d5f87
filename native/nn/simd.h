// Vector types and functions for the files that are compiled once per instruction set, with
// HUCC_ISA and HUCC_LANES defined. Do not call inline functions of the standard
// library in those files. The linker keeps only one copy of each, and might keep the AVX-512 copy
// for all callers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hucc {
namespace {

using std::size_t;

constexpr size_t kLanes = HUCC_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));

#define HUCC_INLINE [[gnu::always_inline]] inline

HUCC_INLINE Floats Splat(float value) { return value - Floats{}; }

HUCC_INLINE Floats Load(const float* source) {
  Floats values;
  __builtin_memcpy(&values, source, sizeof values);
  return values;
}

HUCC_INLINE void Store(float* target, Floats values) {
  __builtin_memcpy(target, &values, sizeof values);
}

// 2^x, for x from -126 to 127.
HUCC_INLINE Floats Exp2InRange(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const Floats rounded = x + kRounder;
  const Floats r = (x - (rounded - kRounder)) * 0.69314718f;
  Floats series = Splat(1.f / 5040);  // the Taylor series of e^r, for |r| < 0.35
  constexpr float kTerms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
  for (float term : kTerms) series = series * r + term;
  return series * (Floats)((((Ints)rounded + 127) & 0xff) << 23);
}

// 2^x, saturating at 2^-126 and 2^127. NaN stays NaN.
HUCC_INLINE Floats Exp2(Floats x) {
  x = x < -126.f ? Splat(-126.f) : x;
  return Exp2InRange(x > 127.f ? Splat(127.f) : x);
}

// log2(x) for x > 0.
HUCC_INLINE Floats Log2(Floats x) {
  const Ints subnormal = x < 0x1p-126f;
  x = subnormal ? x * 0x1p24f : x;
  constexpr std::int32_t kRootHalf = 0x3f3504f3;  // the mantissa is taken in [0.71, 1.41)
  const Ints exponent = ((Ints)x - kRootHalf) >> 23;
  const Floats mantissa = (Floats)((Ints)x - exponent * (1 << 23));
  const Floats z = (mantissa - 1.f) / (mantissa + 1.f);
  Floats series = Splat(1.f / 9);  // ln(mantissa) = 2 artanh(z)
  constexpr float kTerms[] = {1.f / 7, 1.f / 5, 1.f / 3, 1.f};
  for (float term : kTerms) series = series * (z * z) + term;
  return __builtin_convertvector(exponent - (subnormal & 24), Floats) + 2.88539008f * z * series;
}

}  // namespace
}  // namespace hucc
