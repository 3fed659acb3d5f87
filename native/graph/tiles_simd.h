// The inner loops of the matrix product, in which a tile of the result stays in the registers.
#pragma once

#include "graph/lanes_simd.h"
#include "graph/math_simd.h"
#include "graph/product.h"

namespace hucc::graph {
namespace {

using Index = std::int64_t;

constexpr Index kWidth = kLanes;
// A panel is a block of b, with up to this many rows and columns, that stays in the cache.
constexpr Index kPanelDepth = 256;
constexpr Index kPanelVectors = kLanes == 16 ? 4 : 2, kPanelColumns = kPanelVectors * kWidth;
constexpr Index kMaskDepth = 64;  // one word tells at which of so many depths a tile has zeros
// A tile has this many rows, by its number of vectors. More would not fit in the registers.
constexpr Index kTileRows[] = {0, 10, kLanes == 16 ? 10 : 6, 8, 6};

HUCC_INLINE Index Smaller(Index x, Index y) { return x < y ? x : y; }

HUCC_INLINE Index OffsetOf(Index index, Index stride, const std::int32_t* table) {
  return table && stride ? table[index] : index * stride;
}

template <bool kPairs>
HUCC_INLINE Floats MultiplyAdd(Floats a, Floats b, Floats sum) {
  if constexpr (!kPairs) return sum + a * b;
#ifdef __AVX512BF16__
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
  sum += (Floats)((Words)a & 0xffff0000) * (Floats)((Words)b & 0xffff0000);
  return sum + (Floats)((Words)a << 16) * (Floats)((Words)b << 16);
#endif
}

// Unlike Splat, it does no arithmetic, which could alter a pair of bfloat16 values.
HUCC_INLINE Floats Broadcast(const float* source) {
  std::uint32_t bits;
  __builtin_memcpy(&bits, source, sizeof bits);
  return (Floats)(bits + Words{});
}

HUCC_INLINE Floats ThroughRelu(Floats x, Floats saved) { return saved <= 0.f ? Floats{} : x; }

// Of a row's last vector, these two touch only the lanes in `last`.
template <Index kVectors>
HUCC_INLINE void LoadRow(const float* source, LeadingLanes last, Floats (&row)[kVectors]) {
#pragma GCC unroll 4
  for (Index v = 0; v + 1 < kVectors; ++v) row[v] = Load(source + v * kWidth);
  row[kVectors - 1] = last.Load(source + (kVectors - 1) * kWidth);
}

template <Index kVectors>
HUCC_INLINE void StoreRow(float* target, LeadingLanes last, const Floats (&row)[kVectors]) {
#pragma GCC unroll 4
  for (Index v = 0; v + 1 < kVectors; ++v) Store(target + v * kWidth, row[v]);
  last.Store(target + (kVectors - 1) * kWidth, row[kVectors - 1]);
}

// Runs of adjacent floats, which are fetched into the cache a few at a time.
struct Runs {
  const float* data = nullptr;
  Index count = 0, stride = 0, length = 0;
  Index at_once = 0;

  [[gnu::noinline]] void Prefetch() {
    for (Index most = at_once; most > 0 && count > 0; --most, --count, data += stride) {
      for (Index i = 0; i < length; i += kLineFloats) __builtin_prefetch(data + i, 0, 2);
    }
  }
};

// The part of a product that belongs to one panel. Its matrices start at the panel's first column.
struct Panel {
  Matrix c, a, b, start, saved;
  const std::int32_t *a_rows, *a_depths, *c_rows;
  Index depth, columns;
  Epilogue epilogue;
  Runs* next = nullptr;   // the part of b, or of c, that the next panel needs
  bool may_skip = false;  // whether the elements in a row of a are adjacent, and there are enough
};

// Returns a bit for each of 64 depths from `k` on, which is set unless all the rows are zero there.
template <Index kRows>
HUCC_INLINE std::uint64_t NonzeroDepths(const float* const (&rows)[kRows], Index k) {
  std::uint64_t bits = 0;
#pragma GCC unroll 4
  for (Index i = 0; i < kMaskDepth; i += kWidth) {
    Words any{};
#pragma GCC unroll 10
    for (const float* row : rows) any |= (Words)Load(row + k + i);
    bits |= NonzeroLanes(any) << i;
  }
  return bits;
}

// Computes `count` rows of c from row `first` on, which are at most kRows. With kSkips, it leaves
// out the depths at which all those rows of a are zero, and returns how many there were.
template <bool kPairs, Index kRows, Index kVectors, bool kSkips = false>
HUCC_INLINE Index MultiplyTile(const Panel& panel, Index first, Index count) {
  const float* a[kRows];
#pragma GCC unroll 10
  for (Index r = 0; r < kRows; ++r) {
    a[r] = panel.a.data + OffsetOf(first + Smaller(r, count - 1), panel.a.row_stride, panel.a_rows);
    asm("" : "+r"(a[r]));  // or the compiler would add up each address again in the inner loop
  }
  Floats sums[kRows][kVectors];
#pragma GCC unroll 24
  for (Index t = 0; t < kRows * kVectors; ++t) sums[t / kVectors][t % kVectors] = Floats{};
  const auto add = [&](Index offset, const float* b) __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (Index t = 0; t < kRows * kVectors; ++t) {
      const Index r = t / kVectors, v = t % kVectors;
      const Floats x = kPairs ? Broadcast(a[r] + offset) : Splat(a[r][offset]);
      sums[r][v] = MultiplyAdd<kPairs>(x, Load(b + v * kWidth), sums[r][v]);
    }
  };
  const float* b = panel.b.data;
  const Index b_stride = panel.b.row_stride;
  Index skipped = 0;
  if constexpr (kSkips) {
    for (Index k = 0; k < panel.depth; k += kMaskDepth) {
      std::uint64_t bits = NonzeroDepths(a, k);
      for (skipped += __builtin_popcountll(~bits); bits; bits &= bits - 1) {
        const Index offset = k + __builtin_ctzll(bits);
        add(offset, b + offset * b_stride);
      }
    }
  } else {
    const std::int32_t *offset = panel.a_depths, *const end = offset + panel.depth;
    do {
      add(*offset, b);
      b += b_stride;
    } while (++offset != end);
  }

  const LeadingLanes last(panel.columns - (kVectors - 1) * kWidth);
  const Matrix c = panel.c, start = panel.start, saved = panel.saved;
  const std::int32_t* const c_rows = panel.c_rows;
  const bool is_masked = panel.epilogue == Epilogue::kReluBackward;
  const Floats floor = Splat(panel.epilogue == Epilogue::kRelu ? 0 : -kInfinity);
  // One row after another, since the rows of c may overlap when it is also the start.
#pragma GCC unroll 10
  for (Index r = 0; r < kRows; ++r) {
    if (r == count) break;
    Floats row[kVectors], y[kVectors];
    LoadRow(start.data + OffsetOf(first + r, start.row_stride, c_rows), last, row);
#pragma GCC unroll 4
    for (Index v = 0; v < kVectors; ++v) row[v] = AtLeast(row[v] + sums[r][v], floor);
    if (is_masked) {
      LoadRow(saved.data + OffsetOf(first + r, saved.row_stride, c_rows), last, y);
#pragma GCC unroll 4
      for (Index v = 0; v < kVectors; ++v) row[v] = ThroughRelu(row[v], y[v]);
    }
    StoreRow(c.data + OffsetOf(first + r, c.row_stride, c_rows), last, row);
  }
  return skipped;
}

// Applies the epilogues that are too long to be part of each tile's code, to rows of c.
template <Index kVectors>
[[gnu::noinline]] void FinishTanh(const Panel& __restrict panel, Index first, Index count) {
  const LeadingLanes last(panel.columns - (kVectors - 1) * kWidth);
  for (Index r = first; r < first + count; ++r) {
    float* const c = panel.c.data + OffsetOf(r, panel.c.row_stride, panel.c_rows);
    Floats row[kVectors], y[kVectors];
    LoadRow(c, last, row);
    if (panel.epilogue == Epilogue::kTanh) {
#pragma GCC unroll 4
      for (Floats& each : row) each = Tanh(each);
    } else {
      LoadRow(panel.saved.data + OffsetOf(r, panel.saved.row_stride, panel.c_rows), last, y);
#pragma GCC unroll 4
      for (Index v = 0; v < kVectors; ++v) row[v] *= 1.f - y[v] * y[v];
    }
    StoreRow(c, last, row);
  }
}

// After a ReLU, a tile's rows of a often have zeros in common. This computes whole tiles from row
// `first` on for as long as leaving those out pays, and returns the next row. It changes no result.
template <bool kPairs>
[[gnu::noinline]] Index MultiplySparse(const Panel& __restrict panel, Index first, Index end) {
  // Fewer rows have more zeros in common, but a tile needs enough sums to hide their latency.
  constexpr Index kRows = kPanelVectors == 4 ? 4 : 6;
  const auto start = panel.a.data + first * panel.a.row_stride;
  if (NonzeroLanes((Words)Load(start)) + 1 == 1 << kWidth) return first;
  Floats zeros[2 * kPanelVectors] = {};  // zero times infinity or NaN is NaN, which must be kept
  for (Index k = 0; k < panel.depth; k += 2) {
#pragma GCC unroll 8
    for (Index t = 0; t < 2 * kPanelVectors; ++t) {
      const float* const row = panel.b.data + (k + t / kPanelVectors) * panel.b.row_stride;
      zeros[t] = MultiplyAdd<kPairs>(Floats{}, Load(row + t % kPanelVectors * kWidth), zeros[t]);
    }
  }
  for (const Floats each : zeros) {
    if (NonzeroLanes((Words)each)) return first;
  }
  // Looking for the zeros costs about an eighth of a tile.
  for (Index gain = panel.depth; gain > 0 && first + kRows + 8 <= end; first += kRows) {
    if (panel.next) panel.next->Prefetch();
    gain += MultiplyTile<kPairs, kRows, kPanelVectors, true>(panel, first, kRows) - panel.depth / 8;
  }
  return first;
}

// Computes the rows of c from `first` up to `end`.
template <bool kPairs, Index kVectors = kPanelVectors>
[[gnu::noinline]] void MultiplyPanel(const Panel& __restrict panel, Index first, Index end) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kWidth) {
      return MultiplyPanel<kPairs, kVectors - 1>(panel, first, end);
    }
  }
  constexpr Index kRows = kTileRows[kVectors];
  const bool has_tanh =
      panel.epilogue == Epilogue::kTanh || panel.epilogue == Epilogue::kTanhBackward;
  if (kVectors == kPanelVectors && panel.may_skip && !has_tanh) {
    first = MultiplySparse<kPairs>(panel, first, end);
  }
  for (Index count; first < end; first += count) {
    if (panel.next) panel.next->Prefetch();
    const Index left = end - first;
    // Two tiles of four rows are quicker than a full one and a nearly empty one.
    // With one vector, a tile of four takes nearly as long as a full one.
    if (kVectors == 1 ? left > 4 : left >= kRows && (kRows >= 8 || left > 8 || left == kRows)) {
      MultiplyTile<kPairs, kRows, kVectors>(panel, first,
                                            count = kVectors == 1 ? Smaller(left, kRows) : kRows);
    } else if (left > 1) {
      MultiplyTile<kPairs, 4, kVectors>(panel, first, count = Smaller(left, 4));
    } else {
      MultiplyTile<kPairs, 1, kVectors>(panel, first, count = 1);
    }
    if (has_tanh) FinishTanh<kVectors>(panel, first, count);
  }
}

// Returns the dot products of `a` with `count` columns of b, whose elements are adjacent.
template <bool kPairs>
HUCC_INLINE Floats Dots(const float* a, const float* b, Index stride, Index count, Index depth) {
  constexpr Index kAtOnce = kWidth < 8 ? kWidth : 8;
  const Index whole = depth / kWidth * kWidth;
  Floats sums[kLanes];
#pragma GCC unroll 2
  for (Index first = 0; first < kWidth; first += kAtOnce) {
    const float* columns[kAtOnce];
#pragma GCC unroll 8
    for (Index j = 0; j < kAtOnce; ++j) {
      columns[j] = b + Smaller(first + j, count - 1) * stride;
      sums[first + j] = Floats{};
    }
    if (first >= count) continue;
    const auto add = [&](Index k, auto load) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (Index j = 0; j < kAtOnce; ++j) {
        sums[first + j] = MultiplyAdd<kPairs>(load(a + k), load(columns[j] + k), sums[first + j]);
      }
    };
    for (Index k = 0; k < whole; k += kWidth) add(k, [](const float* x) { return Load(x); });
    const LeadingLanes last(depth - whole);
    if (whole < depth) add(whole, [last](const float* x) { return last.Load(x); });
  }
  return SumsOfLanes(sums);
}

}  // namespace
}  // namespace hucc::graph
