// The matrix product of a Program. The SIMD lanes run along the columns of the result.
#pragma once

#include "graph/kernels.h"
#include "nn/simd.h"

namespace hucc::graph {
namespace {

using Index = std::int64_t;

// A panel is a block of b, with this many rows and columns, that stays in the L1 cache.
constexpr Index kPanelDepth = kLanes == 16 ? 128 : 256;
constexpr Index kPanelVectors = kLanes == 16 ? 4 : 2, kPanelColumns = kPanelVectors * kLanes;
// A tile of this many rows by a panel's columns uses nearly all the vector registers.
constexpr Index kTileRows = 6;

using Four = float __attribute__((vector_size(16)));

HUCC_INLINE void TransposeFourByFour(const float* source, Index stride, float* target) {
  Four in[4];
  for (Index i = 0; i < 4; ++i) __builtin_memcpy(&in[i], source + i * stride, sizeof(Four));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  const Four p = low(in[0], in[2]), q = low(in[1], in[3]);
  const Four r = high(in[0], in[2]), s = high(in[1], in[3]);
  const Four out[4] = {low(p, q), high(p, q), low(r, s), high(r, s)};
  for (Index i = 0; i < 4; ++i) __builtin_memcpy(target + i * kPanelColumns, &out[i], sizeof(Four));
}

// Copies a block of b into `panel`, and fills the remaining columns with zeros.
void Pack(const Matrix b, Index depth, Index columns, float* panel) {
  if (columns < kPanelColumns) __builtin_memset(panel, 0, depth * kPanelColumns * sizeof(float));
  if (b.column_stride == 1 && columns == kPanelColumns) {
    for (Index k = 0; k < depth; ++k) {
      __builtin_memcpy(panel + k * kPanelColumns, b.data + k * b.row_stride,
                       kPanelColumns * sizeof(float));
    }
    return;
  }
  const Index quick_columns = b.row_stride == 1 ? columns / 4 * 4 : 0, quick_depth = depth / 4 * 4;
  for (Index j = 0; j < quick_columns; j += 4) {
    for (Index k = 0; k < quick_depth; k += 4) {
      TransposeFourByFour(b.data + j * b.column_stride + k, b.column_stride,
                          panel + k * kPanelColumns + j);
    }
  }
  for (Index j = 0; j < columns; ++j) {
    for (Index k = j < quick_columns ? quick_depth : 0; k < depth; ++k) {
      panel[k * kPanelColumns + j] = b.data[k * b.row_stride + j * b.column_stride];
    }
  }
}

struct PanelWork {
  const float* panel;
  Index depth, columns;
  bool accumulates;
};

template <Index kRows, Index kVectors>
HUCC_INLINE void MultiplyTile(const PanelWork& work, const Matrix a, const Matrix c) {
  Floats sums[kRows][kVectors] = {};
  const float* column = a.data;
  for (Index k = 0; k < work.depth; ++k, column += a.column_stride) {
#pragma GCC unroll 24
    for (Index t = 0; t < kRows * kVectors; ++t) {
      const Index row = t / kVectors, v = t % kVectors;
      sums[row][v] +=
          column[row * a.row_stride] * Load(work.panel + k * kPanelColumns + v * kLanes);
    }
  }
  const Index last_lanes = work.columns - (kVectors - 1) * Index{kLanes};
#pragma GCC unroll 24
  for (Index t = 0; t < kRows * kVectors; ++t) {
    const Index row = t / kVectors, v = t % kVectors;
    float* const target = c.data + row * c.row_stride + v * kLanes;
    if (v + 1 < kVectors || last_lanes == kLanes) {
      Store(target, work.accumulates ? sums[row][v] + Load(target) : sums[row][v]);
      continue;
    }
    float lanes[kLanes];
    Store(lanes, sums[row][v]);
#pragma GCC unroll 1
    for (Index i = 0; i < last_lanes; ++i)
      target[i] = lanes[i] + (work.accumulates ? target[i] : 0);
  }
}

template <Index kVectors>
void MultiplyPanel(const PanelWork work, Matrix a, Matrix c, Index rows) {
  if constexpr (kVectors > 1) {
    if (work.columns <= (kVectors - 1) * Index{kLanes}) {
      return MultiplyPanel<kVectors - 1>(work, a, c, rows);
    }
  }
  while (rows > 0) {
    // Eight rows are done as two tiles of four, which is quicker than six and two.
    const Index count = rows >= kTileRows && rows != 8 ? kTileRows : rows >= 4 ? 4 : 1;
    if (count == kTileRows) MultiplyTile<kTileRows, kVectors>(work, a, c);
    if (count == 4) MultiplyTile<4, kVectors>(work, a, c);
    if (count == 1) MultiplyTile<1, kVectors>(work, a, c);
    a.data += count * a.row_stride;
    c.data += count * c.row_stride;
    rows -= count;
  }
}

void Multiply(const Product& product) {
  // So many rows of a stay in the L2 cache while they meet each panel in turn.
  constexpr Index kBlockOfRows = 264;
  const auto [c, a, b, rows, columns, depth, accumulates] = product;
  const auto at = [](Matrix matrix, Index row, Index column) {
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
  };
  const auto smaller = [](Index x, Index y) { return x < y ? x : y; };
  alignas(64) float panel[kPanelDepth * kPanelColumns];
  for (Index k = 0; k < depth; k += kPanelDepth) {
    for (Index i = 0; i < rows; i += kBlockOfRows) {
      for (Index j = 0; j < columns; j += kPanelColumns) {
        const PanelWork work{panel, smaller(kPanelDepth, depth - k),
                             smaller(kPanelColumns, columns - j), accumulates || k > 0};
        Pack(at(b, k, j), work.depth, work.columns, panel);
        MultiplyPanel<kPanelVectors>(work, at(a, i, k), at(c, i, j),
                                     smaller(kBlockOfRows, rows - i));
      }
    }
  }
}

}  // namespace
}  // namespace hucc::graph
