// Moves floats between the lanes of vectors, and between memory and only some of the lanes.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <utility>

#include "nn/simd.h"

namespace hucc {
namespace {

constexpr std::int64_t kLineFloats = 16;  // in a line of the cache

using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));

// The leading lanes of a vector. Loading sets the other lanes to zero.
class LeadingLanes {
 public:
#if defined(__AVX512F__)
  HUCC_INLINE explicit LeadingLanes(std::int64_t count)
      : mask_(static_cast<__mmask16>((1 << count) - 1)) {}
  HUCC_INLINE Floats Load(const float* source) const {
    return _mm512_maskz_loadu_ps(mask_, source);
  }
  HUCC_INLINE void Store(float* target, Floats x) const { _mm512_mask_storeu_ps(target, mask_, x); }

 private:
  __mmask16 mask_;
#elif defined(__AVX2__)
  HUCC_INLINE explicit LeadingLanes(std::int64_t count) : count_(static_cast<int>(count)) {}
  HUCC_INLINE Floats Load(const float* source) const {
    return count_ == kLanes ? hucc::Load(source) : _mm256_maskload_ps(source, Mask());
  }
  HUCC_INLINE void Store(float* target, Floats x) const {
    count_ == kLanes ? hucc::Store(target, x) : _mm256_maskstore_ps(target, Mask(), x);
  }

 private:
  HUCC_INLINE __m256i Mask() const { return (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count_); }
  int count_;
#else
  HUCC_INLINE explicit LeadingLanes(std::int64_t count) : count_(count) {}
  HUCC_INLINE Floats Load(const float* source) const {
    if (count_ == kLanes) return hucc::Load(source);
    return Floats{source[0], count_ > 1 ? source[1] : 0, count_ > 2 ? source[2] : 0, 0};
  }
  HUCC_INLINE void Store(float* target, Floats x) const {
    if (count_ == kLanes) return hucc::Store(target, x);
    target[0] = x[0];
    if (count_ > 1) target[1] = x[1];
    if (count_ > 2) target[2] = x[2];
  }

 private:
  std::int64_t count_;
#endif
};

// Bit i of the result says whether lane i has any bit set.
HUCC_INLINE std::uint64_t NonzeroLanes(Words x) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)(x != 0));
#else
  const Ints bits = (x != 0) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// Lane i of the result is lane kSource(i) of the concatenation of a and b.
template <auto kSource, size_t... kLane>
HUCC_INLINE Floats Shuffle(Floats a, Floats b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kSource(kLane)...);
#else
  constexpr Ints kIndices{static_cast<int>(kSource(kLane))...};
  return __builtin_shuffle(a, b, kIndices);
#endif
}

template <auto kSource>
HUCC_INLINE Floats Shuffle(Floats a, Floats b) {
  return Shuffle<kSource>(a, b, std::make_index_sequence<kLanes>());
}

template <size_t kRun, size_t kOdd>
constexpr size_t SourceOfRuns(size_t lane) {
  return (lane & kRun ? kLanes : 0) + (lane & ~kRun) + kOdd * kRun;
}

// Divides a and b into runs of kRun lanes, and swaps the odd runs of a with the even ones of b.
template <size_t kRun>
HUCC_INLINE void SwapRuns(Floats& a, Floats& b) {
  const Floats even = Shuffle<SourceOfRuns<kRun, 0>>(a, b);
  b = Shuffle<SourceOfRuns<kRun, 1>>(a, b);
  a = even;
}

template <size_t kRun = 1>
HUCC_INLINE void Transpose(Floats (&square)[kLanes]) {
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) {
    if (!(i & kRun)) SwapRuns<kRun>(square[i], square[i | kRun]);
  }
  if constexpr (2 * kRun < kLanes) Transpose<2 * kRun>(square);
}

// Lane i of the result is the sum of the lanes of square[i]. It overwrites the square.
template <size_t kRun = 1>
HUCC_INLINE Floats SumsOfLanes(Floats (&square)[kLanes]) {
#pragma GCC unroll 8
  for (size_t i = 0; i < kLanes; i += 2 * kRun) {
    SwapRuns<kRun>(square[i], square[i + kRun]);
    square[i] += square[i + kRun];
  }
  if constexpr (2 * kRun < kLanes) return SumsOfLanes<2 * kRun>(square);
  return square[0];
}

}  // namespace
}  // namespace hucc
