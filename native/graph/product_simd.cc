// This file is compiled once per instruction set: see nn/simd.h.
#include "graph/tiles_simd.h"

namespace hucc::graph {
namespace {

// So many rows of a stay in the L2 cache while they meet each panel in turn.
constexpr Index kBlockOfRows = 360;
// A larger b is likely to be far away, so each panel's tiles prefetch the next panel.
constexpr Index kCachedFloats = 100'000;

HUCC_INLINE Matrix At(Matrix matrix, Index row, Index column) {
  if (matrix.data) matrix.data += row * matrix.row_stride + column * matrix.column_stride;
  return matrix;
}

HUCC_INLINE Matrix Transposed(Matrix matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

// Loads `count` floats that are `stride` apart. The remaining lanes hold zero.
HUCC_INLINE Floats Gather(const float* source, Index stride, Index count) {
  if (stride == 1 || count == 1) return LeadingLanes(count).Load(source);
  if (stride == 0 && count == kWidth) return Broadcast(source);
  float lanes[kLanes] = {};
#pragma GCC unroll 1
  for (Index i = 0; i < count; ++i) __builtin_memcpy(lanes + i, source + i * stride, sizeof(float));
  return Load(lanes);
}

// Copies a block of b to `panel`, whose rows it fills up to whole vectors.
[[gnu::noinline]] void Pack(const Matrix b, const std::int32_t* depths, Index depth, Index columns,
                            const Matrix panel) {
  if (b.column_stride == 1 || b.row_stride != 1 || depths) {
    const Index whole = b.column_stride == 1 ? columns / kWidth * kWidth : 0;
    for (Index k = 0; k < depth; ++k) {
      const float* const source = b.data + OffsetOf(k, b.row_stride, depths);
      float* const target = panel.data + k * panel.row_stride;
#pragma GCC unroll 4
      for (Index j = 0; j < kPanelColumns; j += kWidth) {
        if (j < whole) Store(target + j, Load(source + j));
      }
      for (Index j = whole; j < columns; j += kWidth) {
        Store(target + j,
              Gather(source + j * b.column_stride, b.column_stride, Smaller(kWidth, columns - j)));
      }
    }
    return;
  }
  for (Index j = 0; j < columns; j += kWidth) {
    const Index last = Smaller(kWidth, columns - j) - 1;
    for (Index k = 0; k < depth; k += kWidth) {
      const LeadingLanes lanes(Smaller(kWidth, depth - k));
      const float* source = b.data + j * b.column_stride + k;
      Floats square[kLanes];
#pragma GCC unroll 16
      for (Index i = 0; i < kWidth; ++i) {
        square[i] = lanes.Load(source);
        if (i < last) source += b.column_stride;
      }
      Transpose(square);
      float* target = panel.data + k * panel.row_stride + j;
#pragma GCC unroll 16
      for (Index i = 0; i < kWidth; ++i, target += panel.row_stride) Store(target, square[i]);
    }
  }
}

// Both round to the nearest bfloat16, and halves to the even one. The first pairs each lane of
// `low` with the same one of `high`, and the second pairs the neighbours in x and then those in y.
#ifdef __AVX512BF16__
template <size_t kFirst>
constexpr size_t Alternating(size_t lane) {
  return kFirst + lane / 2 + lane % 2 * kLanes;
}
HUCC_INLINE Floats PairNeighbours(Floats x, Floats y) { return (Floats)_mm512_cvtne2ps_pbh(y, x); }
HUCC_INLINE Floats PairLanes(Floats low, Floats high) {
  return PairNeighbours(Shuffle<Alternating<0>>(low, high),
                        Shuffle<Alternating<kLanes / 2>>(low, high));
}
#else
template <size_t kFirst>
constexpr size_t EverySecond(size_t lane) {
  return kFirst + 2 * lane;
}
HUCC_INLINE Floats PairLanes(Floats low, Floats high) {
  const auto rounded = [](Floats x) __attribute__((always_inline)) {
    const Words bits = (Words)x;
    return x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
  };
  return (Floats)(rounded(low) >> 16 | (rounded(high) & 0xffff0000));
}
HUCC_INLINE Floats PairNeighbours(Floats x, Floats y) {
  return PairLanes(Shuffle<EverySecond<0>>(x, y), Shuffle<EverySecond<1>>(x, y));
}
#endif

// As Pack, for whole vectors of floats whose neighbours along the depth are to be paired.
[[gnu::noinline]] void PairAndPack(const Matrix b, Index depth, Index columns, const Matrix panel) {
  for (Index k = 0; b.column_stride == 1 && k < depth; ++k) {
    const float* const row = At(b, k, 0).data;
    for (Index j = 0; j < columns; j += kWidth) {
      Store(panel.data + k * panel.row_stride + j,
            PairLanes(Load(row + j), Load(row + b.row_stride / 2 + j)));
    }
  }
  for (Index j = 0; b.column_stride != 1 && j < columns; j += kWidth) {
    for (Index k = 0; k < depth; k += kWidth) {
      const float* source = At(b, k, j).data;
      Floats square[kLanes];
#pragma GCC unroll 16
      for (Index i = 0; i < kWidth; ++i, source += b.column_stride) {
        square[i] = PairNeighbours(Load(source), Load(source + kWidth));
      }
      Transpose(square);
      float* target = At(panel, k, j).data;
#pragma GCC unroll 16
      for (Index i = 0; i < kWidth; ++i, target += panel.row_stride) Store(target, square[i]);
    }
  }
}

// Returns the part of b for the panel after the one that starts at row k and column j.
HUCC_INLINE Runs NextPanel(const Product& p, Index k, Index j, Index panel_depth) {
  j += kPanelColumns;
  if (j >= p.columns) j = 0, k += panel_depth;
  if (k >= p.depth || p.b_depths) return {};
  Matrix b = At(p.b, k, j);
  Index depth = Smaller(panel_depth, p.depth - k);
  if (p.rounds_b) b.row_stride /= 2, depth *= 2;
  const Index columns = Smaller(kPanelColumns, p.columns - j);
  if (b.column_stride == 1) return {b.data, depth, b.row_stride, columns};
  return b.row_stride == 1 ? Runs{b.data, columns, b.column_stride, depth} : Runs{};
}

void MultiplyByTiles(const Product& p) {
  alignas(64) static constexpr float kZeros[kPanelColumns] = {};
  alignas(64) float packed[kPanelDepth * kPanelColumns];
  std::int32_t offsets[kPanelDepth];
  for (Index k = 0; !p.a_depths && k < Smaller(p.depth, kPanelDepth); ++k) {
    offsets[k] = static_cast<std::int32_t>(k) * static_cast<std::int32_t>(p.a.column_stride);
  }
  const bool is_one_panel = p.depth <= kPanelDepth && p.columns <= kPanelColumns;
  const Index block = is_one_panel || p.rows < 3 * kBlockOfRows / 2 ? p.rows : kBlockOfRows;
  const bool may_stay = p.b.column_stride == 1 && !p.b_depths && !p.rounds_b &&
                        (p.rows <= kFewRows || p.b.row_stride <= kPanelColumns);
  // Prefetches overlap with the arithmetic only if there are few of them for each tile.
  const Index panel_depth = !p.streams_b ? kPanelDepth : p.b.column_stride == 1 ? 16 : 64;
  const bool streams_c = p.depth <= kFewRows && p.rows * p.columns > kUncachedFloats && !p.c_rows;
  for (Index i = 0; i < p.rows; i += block) {
    for (Index k = 0; k < p.depth; k += panel_depth) {
      for (Index j = 0; j < p.columns; j += kPanelColumns) {
        Panel panel{At(p.c, 0, j),
                    At(p.a, 0, p.a_depths ? 0 : k),
                    At(p.b, p.b_depths ? 0 : k, j),
                    At(k > 0 ? p.c : p.start, 0, j),
                    At(p.saved, 0, j),
                    p.a_rows,
                    p.a_depths ? p.a_depths + k : offsets,
                    p.c_rows,
                    Smaller(panel_depth, p.depth - k),
                    Smaller(kPanelColumns, p.columns - j),
                    k + panel_depth < p.depth ? Epilogue::kNone : p.epilogue};
        if (!panel.start.data) panel.start = {const_cast<float*>(kZeros)};
        Runs next;
        if (streams_c && j + 2 * kPanelColumns <= p.columns) {
          next = {At(p.c, i, j + kPanelColumns).data, Smaller(block, p.rows - i), p.c.row_stride,
                  kPanelColumns};
        } else if (p.streams_b || (p.rows > kFewRows && p.depth * p.columns > kCachedFloats)) {
          next = NextPanel(p, k, j, panel_depth);
        }
        if (next.count) {
          next.at_once = next.count * kTileRows[kPanelVectors] / block + 1;
          panel.next = &next;
        }
        panel.may_skip = p.rows > kFewRows && !p.a_depths && !p.a_rows && p.a.column_stride == 1 &&
                         panel.depth % kMaskDepth == 0;
        if (!may_stay || panel.columns % kWidth) {
          const Matrix target{packed, (panel.columns + kWidth - 1) / kWidth * kWidth};
          const std::int32_t* const depths = p.b_depths ? p.b_depths + k : nullptr;
          if (p.rounds_b) {
            PairAndPack(panel.b, panel.depth, panel.columns, target);
          } else {
            Pack(panel.b, depths, panel.depth, panel.columns, target);
          }
          panel.b = target;
        }
        (p.has_pairs ? MultiplyPanel<true> : MultiplyPanel<false>)(panel, i,
                                                                   Smaller(i + block, p.rows));
      }
    }
  }
}

// Sets up to a vector of c to the epilogue of `sums` plus the start.
HUCC_INLINE void Finish(const Product& p, Index row, Index column, Index count, Floats sums) {
  const auto load = [&](const Matrix& matrix) __attribute__((always_inline)) {
    return Gather(matrix.data + row * matrix.row_stride + column * matrix.column_stride,
                  matrix.column_stride, count);
  };
  if (p.start.data) sums += load(p.start);
  if (p.epilogue == Epilogue::kRelu) sums = AtLeast(sums, Floats{});
  if (p.epilogue == Epilogue::kTanh) sums = Tanh(sums);
  if (p.epilogue >= Epilogue::kReluBackward) {
    const Floats y = load(p.saved);
    sums = p.epilogue == Epilogue::kReluBackward ? ThroughRelu(sums, y) : sums * (1.f - y * y);
  }
  LeadingLanes(count).Store(p.c.data + row * p.c.row_stride + column, sums);
}

template <bool kPairs>
[[gnu::noinline]] void MultiplyByDots(const Product& __restrict p) {
  for (Index j = 0; j < p.columns; j += kWidth) {
    const Index count = Smaller(kWidth, p.columns - j), stride = p.b.column_stride;
    for (Index i = 0; i < p.rows; ++i) {
      const float* const a = p.a.data + i * p.a.row_stride;
      Finish(p, i, j, count, Dots<kPairs>(a, p.b.data + j * stride, stride, count, p.depth));
    }
  }
}

void Multiply(const Product& p);

// Computes the transpose of c in blocks, and finishes each block as it turns it round.
[[gnu::noinline]] void MultiplyTransposed(const Product& __restrict p) {
  constexpr Index kBlock = 64;
  alignas(64) float sums[kMaxTransposedColumns * kBlock], turned[kBlock * kMaxTransposedColumns];
  for (Index i = 0; i < p.rows; i += kBlock) {
    const Index rows = Smaller(kBlock, p.rows - i);
    Product plain{{sums, kBlock}, Transposed(p.b), Transposed(At(p.a, i, 0)), p.columns,
                  rows,           p.depth};
    plain.has_pairs = p.has_pairs;
    plain.uses_dots = p.uses_dots;
    Multiply(plain);
    Pack({sums, 1, kBlock}, nullptr, rows, p.columns, {turned, kMaxTransposedColumns});
    for (Index j = 0; j < p.columns; j += kWidth) {
      const Index count = Smaller(kWidth, p.columns - j);
      const float* source = turned + j;
      if (p.epilogue != Epilogue::kNone || p.start.row_stride) {
        for (Index r = 0; r < rows; ++r, source += kMaxTransposedColumns) {
          Finish(p, i + r, j, count, Load(source));
        }
        continue;
      }
      const Floats bias =
          p.start.data ? Gather(At(p.start, 0, j).data, p.start.column_stride, count) : Floats{};
      const Matrix c = At(p.c, i, j);
      for (Index r = 0; r < rows; ++r, source += kMaxTransposedColumns) {
        LeadingLanes(count).Store(c.data + r * c.row_stride, Load(source) + bias);
      }
    }
  }
}

// For a start or a saved output whose columns are not adjacent, which the tiles cannot read.
[[gnu::noinline]] void MultiplyThenFinish(const Product& p) {
  constexpr Index kRows = 96;
  alignas(64) float sums[kRows * kPanelColumns];
  for (Index i = 0; i < p.rows; i += kRows) {
    for (Index j = 0; j < p.columns; j += kPanelColumns) {
      Product plain{{sums, kPanelColumns},
                    At(p.a, i, 0),
                    At(p.b, 0, j),
                    Smaller(kRows, p.rows - i),
                    Smaller(kPanelColumns, p.columns - j),
                    p.depth};
      plain.has_pairs = p.has_pairs;
      plain.rounds_b = p.rounds_b;
      MultiplyByTiles(plain);
      for (Index r = 0; r < plain.rows; ++r) {
        for (Index v = 0; v < plain.columns; v += kWidth) {
          Finish(p, i + r, j + v, Smaller(kWidth, plain.columns - v),
                 Load(sums + r * kPanelColumns + v));
        }
      }
    }
  }
}

void Multiply(const Product& p) {
  if (p.transposes) return MultiplyTransposed(p);
  if (p.uses_dots) return p.has_pairs ? MultiplyByDots<true>(p) : MultiplyByDots<false>(p);
  if (p.start.column_stride != 1 || p.saved.column_stride != 1) return MultiplyThenFinish(p);
  MultiplyByTiles(p);
}

void Pair(float* pairs, const float* first, const float* second, const Index (&strides)[3],
          Index count) {
  const Index whole = strides[0] == 1 && strides[1] == strides[2] ? count / kWidth * kWidth : 0;
  Index i = 0;
  if (strides[1] == 1) {
    for (; i < whole; i += kWidth) Store(pairs + i, PairLanes(Load(first + i), Load(second + i)));
  } else if (strides[1] == 2 && second == first + 1) {
    for (; i < whole; i += kWidth) {
      Store(pairs + i, PairNeighbours(Load(first + 2 * i), Load(first + 2 * i + kWidth)));
    }
  }
  for (; i < count; i += kWidth) {
    const Index left = Smaller(kWidth, count - i);
    float lanes[kLanes];
    Store(lanes, PairLanes(Gather(first + i * strides[1], strides[1], left),
                           Gather(second + i * strides[2], strides[2], left)));
    for (Index lane = 0; lane < left; ++lane) {
      __builtin_memcpy(pairs + (i + lane) * strides[0], lanes + lane, sizeof(float));
    }
  }
}

}  // namespace

#define HUCC_DEFINE_KERNELS_NAMED(isa) \
  extern const ProductKernels kProductKernels_##isa = {kWidth, Multiply, Pair}
#define HUCC_DEFINE_KERNELS(isa) HUCC_DEFINE_KERNELS_NAMED(isa)
HUCC_DEFINE_KERNELS(HUCC_ISA);

}  // namespace hucc::graph
