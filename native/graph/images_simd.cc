// Normalisation and pooling, whose SIMD lanes run along the channels, and changes of layout.
// This file is compiled once per instruction set: see nn/simd.h.
#include "graph/image_kernels.h"
#include "graph/lanes_simd.h"
#include "graph/math_simd.h"

namespace hucc::graph {
namespace {

using Index = std::int64_t;

HUCC_INLINE Floats LoadFirst(const float* source, Index count) {
  return count == kLanes ? Load(source) : LeadingLanes(count).Load(source);
}

HUCC_INLINE void StoreFirst(float* target, Floats x, Index count) {
  count == kLanes ? Store(target, x) : LeadingLanes(count).Store(target, x);
}

// Sets the lanes from `count` on to zero.
HUCC_INLINE Floats FirstOf(Floats x, Index count) {
  float lanes[kLanes];
  Store(lanes, x);
  return LoadFirst(lanes, count);
}

// Calls visit(first, count) for each vector of channels. Only the last may have too few.
template <typename Visit>
HUCC_INLINE void ForEachVector(Index channels, Visit visit) {
  Index first = 0;
  for (; first + Index{kLanes} <= channels; first += kLanes) visit(first, Index{kLanes});
  if (first < channels) visit(first, channels - first);
}

// Positions are summed in blocks, which stay in the L1 cache and keep long sums accurate.
constexpr Index kBlockOfPositions = 32;

// Calls visit(channel, count, begin, end) for each vector of channels in each block of positions.
// The block's rows start at the offsets from `begin` to `end`.
template <typename Visit>
HUCC_INLINE void ForEachBlock(const Normalization& layer, Index sample, Visit visit) {
  const Index channels = layer.channels, size = layer.positions * layer.pitch;
  const Index block = kBlockOfPositions * layer.pitch, last = (sample + 1) * size;
  for (Index begin = sample * size; begin < last; begin += block) {
    const Index end = begin + block < last ? begin + block : last;
    ForEachVector(channels, [&](Index channel, Index count) __attribute__((always_inline)) {
      visit(channel, count, begin + channel, end);
    });
  }
}

template <size_t kDistance>
constexpr size_t Neighbour(size_t lane) {
  return lane ^ kDistance;
}

// Sets each lane to the sum of its group. The size of a group must be a power of two.
template <size_t kDistance = 1>
HUCC_INLINE Floats SumNeighbours(Floats x, Index size) {
  if constexpr (kDistance < kLanes) {
    if (Index{kDistance} < size) {
      return SumNeighbours<2 * kDistance>(x + Shuffle<Neighbour<kDistance>>(x, x), size);
    }
  }
  return x;
}

HUCC_INLINE void Fill(float* target, Index size, Floats value) {
  ForEachVector(size, [&](Index i, Index count) { StoreFirst(target + i, value, count); });
}

// Replaces each channel's sum with finish(the sum of its group).
template <typename Finish>
HUCC_INLINE void ShareInGroups(float* sums, Index channels, Index size, Finish finish) {
  if (size <= Index{kLanes} && (size & (size - 1)) == 0) {
    for (Index i = 0; i < channels; i += kLanes) {
      Store(sums + i, finish(SumNeighbours(Load(sums + i), size)));
    }
    return;
  }
  for (float* group = sums; group < sums + channels; group += size) {
    Floats total{};
    ForEachVector(size, [&](Index i, Index count) { total += LoadFirst(group + i, count); });
    Fill(group, size, finish(SumNeighbours(total, kLanes)));
  }
}

HUCC_INLINE Floats InverseSqrt(Floats x) {
  float lanes[kLanes];
  Store(lanes, x);
  for (float& lane : lanes) lane = 1 / __builtin_sqrtf(lane);
  return Load(lanes);
}

// Lane i of the result is the sum of row i's term(i, values, count), over its vectors of channels.
template <typename Term>
HUCC_INLINE Floats SumsOfRows(const float* x, Index rows, Index channels, Term term) {
  Floats sums[kLanes] = {};
  ForEachVector(channels, [&](Index i, Index count) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (Index row = 0; row < Index{kLanes}; ++row) {
      if (row < rows) sums[row] += term(row, LoadFirst(x + row * channels + i, count), count);
    }
  });
  return SumsOfLanes(sums);
}

// With one group and one position, each lane of the statistics belongs to a row.
void NormalizeRows(const Normalization layer, const float* bias, float epsilon, float* y,
                   float* variance) {
  const Index channels = layer.channels;
  const float share = 1 / static_cast<float>(channels);
  ForEachVector(layer.samples, [&](Index first, Index rows) __attribute__((always_inline)) {
    const float* const x = layer.x + first * channels;
    float *const means = layer.mean + first, *const scales = layer.scale + first;
    const auto value = [](Index, Floats values, Index) { return values; };
    StoreFirst(means, SumsOfRows(x, rows, channels, value) * share, rows);
    const auto square = [means](Index row, Floats values, Index count) {
      const Floats centred = FirstOf(values - means[row], count);
      return centred * centred;
    };
    const Floats variances = SumsOfRows(x, rows, channels, square) * share;
    StoreFirst(variance + first, variances, rows);
    StoreFirst(scales, InverseSqrt(variances + epsilon), rows);
    ForEachVector(channels, [&](Index i, Index count) __attribute__((always_inline)) {
      const Floats weight = LoadFirst(layer.weight + i, count), shift = LoadFirst(bias + i, count);
      for (Index row = 0, at = i; row < rows; ++row, at += channels) {
        const Floats normal = (LoadFirst(x + at, count) - means[row]) * scales[row];
        StoreFirst(y + first * channels + at, normal * weight + shift, count);
      }
    });
  });
}

void Normalize(const Normalization& given, const float* bias, float epsilon, float* y,
               float* variance, float* scratch) {
  const Normalization layer = given;
  if (layer.positions * layer.groups == 1) return NormalizeRows(layer, bias, epsilon, y, variance);
  const Index channels = layer.channels, size = channels / layer.groups;
  const Index room = (channels + 15) / 16 * 16;
  const float share = 1 / static_cast<float>(size * layer.positions);
  float *const means = scratch, *const variances = means + room, *const scales = variances + room;
  const auto average = [share](Floats sums) { return sums * share; };
  for (Index sample = 0; sample < layer.samples; ++sample) {
    const Index start = sample * layer.positions * layer.pitch;
    const auto add = [start](float* totals, Index channel, Index begin, Floats sums) {
      Store(totals + channel, begin == start + channel ? sums : Load(totals + channel) + sums);
    };
    ForEachBlock(layer, sample, [&](Index channel, Index count, Index begin, Index end) {
      Floats sums{};
      for (Index i = begin; i < end; i += layer.pitch) sums += LoadFirst(layer.x + i, count);
      add(means, channel, begin, sums);
    });
    ShareInGroups(means, channels, size, average);
    ForEachBlock(layer, sample, [&](Index channel, Index count, Index begin, Index end) {
      Floats squares{};
      const Floats mean = Load(means + channel);
      for (Index i = begin; i < end; i += layer.pitch) {
        const Floats centred = LoadFirst(layer.x + i, count) - mean;
        squares += centred * centred;
      }
      add(variances, channel, begin, squares);
    });
    ShareInGroups(variances, channels, size, average);
    ForEachVector(channels, [&](Index channel, Index) {
      Store(scales + channel, InverseSqrt(Load(variances + channel) + epsilon));
    });
    ForEachBlock(layer, sample, [&](Index channel, Index count, Index begin, Index end) {
      const Floats mean = Load(means + channel), shift = LoadFirst(bias + channel, count);
      const Floats factor = Load(scales + channel) * LoadFirst(layer.weight + channel, count);
      for (Index i = begin; i < end; i += layer.pitch) {
        StoreFirst(y + i, (LoadFirst(layer.x + i, count) - mean) * factor + shift, count);
      }
    });
    for (Index group = 0, at = sample * layer.groups; group < layer.groups; ++group, ++at) {
      layer.mean[at] = means[group * size];
      variance[at] = variances[group * size];
      layer.scale[at] = scales[group * size];
    }
  }
}

void NormalizeBackward(const Normalization& given, const float* dy, float* dx, float* dweight,
                       float* dbias, float* scratch) {
  const Normalization layer = given;
  const Index channels = layer.channels, size = channels / layer.groups;
  const Index room = (channels + 15) / 16 * 16;
  const float share = 1 / static_cast<float>(size * layer.positions);
  // A slope is a sum of dy, and a moment is a sum of dy times the normalised x.
  float *const means = scratch, *const scales = means + 2 * room;
  float *const slopes = scales + 2 * room, *const moments = slopes + room;
  const auto average = [share](Floats sums) { return sums * share; };
  Fill(dweight, channels, Floats{});
  Fill(dbias, channels, Floats{});
  for (Index sample = 0; sample < layer.samples; ++sample) {
    for (Index group = 0, at = sample * layer.groups; group < layer.groups; ++group, ++at) {
      for (Index i = group * size; i < (group + 1) * size; i += kLanes) {  // it may run over
        Store(means + i, Splat(layer.mean[at]));
        Store(scales + i, Splat(layer.scale[at]));
      }
    }
    const Index start = sample * layer.positions * layer.pitch;
    ForEachBlock(layer, sample, [&](Index channel, Index count, Index begin, Index end) {
      Floats slope{}, moment{};
      const Floats mean = Load(means + channel);
      for (Index i = begin; i < end; i += layer.pitch) {
        slope += LoadFirst(dy + i, count);
        moment += LoadFirst(dy + i, count) * (LoadFirst(layer.x + i, count) - mean);
      }
      const bool is_first = begin == start + channel;
      Store(slopes + channel, is_first ? slope : Load(slopes + channel) + slope);
      Store(moments + channel, is_first ? moment : Load(moments + channel) + moment);
    });
    ForEachVector(channels, [&](Index i, Index count) {
      const Floats slope = Load(slopes + i), moment = Load(moments + i) * Load(scales + i);
      StoreFirst(dbias + i, LoadFirst(dbias + i, count) + slope, count);
      StoreFirst(dweight + i, LoadFirst(dweight + i, count) + moment, count);
      Store(slopes + i, slope * LoadFirst(layer.weight + i, count));
      Store(moments + i, moment * LoadFirst(layer.weight + i, count));
    });
    ShareInGroups(slopes, channels, size, average);
    ShareInGroups(moments, channels, size, average);
    ForEachBlock(layer, sample, [&](Index channel, Index count, Index begin, Index end) {
      const Floats mean = Load(means + channel), scale = Load(scales + channel);
      const Floats weight = LoadFirst(layer.weight + channel, count);
      const Floats slope = Load(slopes + channel), moment = Load(moments + channel) * scale;
      for (Index i = begin; i < end; i += layer.pitch) {
        const Floats absorbed = slope + (LoadFirst(layer.x + i, count) - mean) * moment;
        StoreFirst(dx + i, (LoadFirst(dy + i, count) * weight - absorbed) * scale, count);
      }
    });
  }
}

// Works on `count` channels of one window. `pooled` and the image's offset point at the first.
template <PoolingPass kPass>
HUCC_INLINE void PoolWindow(const Pooling& pooling, PoolingWindow rows, PoolingWindow columns,
                            Index channel, Index count, float* pooled) {
  using enum PoolingPass;
  const auto for_each_place = [&](auto visit) __attribute__((always_inline)) {
    for (Index row = rows.first; row < rows.end; row += rows.step) {
      for (Index column = columns.first; column < columns.end; column += columns.step) {
        const Index place = row * pooling.width + column;
        visit(static_cast<int>(place), place * pooling.channels + channel);
      }
    }
  };
  const auto add_gradient = [&](Index at, Floats part) {
    StoreFirst(pooling.gradient + at, LoadFirst(pooling.gradient + at, count) + part, count);
  };
  if constexpr (kPass == kAverage) {
    Floats sum{};
    for_each_place([&](int, Index at) { sum += LoadFirst(pooling.image + at, count); });
    StoreFirst(pooled, sum * (rows.weight * columns.weight), count);
  } else if constexpr (kPass == kAverageGradient) {
    const Floats part = LoadFirst(pooled, count) * (rows.weight * columns.weight);
    for_each_place([&](int, Index at) { add_gradient(at, part); });
  } else {
    Floats best = Splat(-kInfinity);
    Ints best_place = Ints{} + static_cast<int>(rows.first * pooling.width + columns.first);
    for_each_place([&](int place, Index at) {
      const Floats value = LoadFirst(pooling.image + at, count);
      best_place = value > best ? Ints{} + place : best_place;
      best_place = value != value ? Ints{} + place : best_place;
      best = value > best ? value : best;
      best = value != value ? value : best;
    });
    if constexpr (kPass == kMaximumGradient) {
      const Floats part = LoadFirst(pooled, count);
      for_each_place(
          [&](int place, Index at) { add_gradient(at, best_place == place ? part : Floats{}); });
    } else {
      StoreFirst(pooled, kPass == kMaximum ? best : (Floats)best_place, count);
    }
  }
}

template <PoolingPass kPass>
void PoolImage(const Pooling pooling) {
  float* pooled = pooling.pooled;
  for (Index row = 0; row < pooling.rows; ++row) {
    for (Index column = 0; column < pooling.columns; ++column, pooled += pooling.channels) {
      ForEachVector(pooling.channels, [&](Index first, Index count) __attribute__((always_inline)) {
        PoolWindow<kPass>(pooling, pooling.row_windows[row], pooling.column_windows[column], first,
                          count, pooled + first);
      });
    }
  }
}

void Pool(PoolingPass pass, const Pooling& pooling) {
  using enum PoolingPass;
  constexpr void (*kPasses[])(Pooling) = {PoolImage<kMaximum>, PoolImage<kPlaceOfMaximum>,
                                          PoolImage<kAverage>, PoolImage<kMaximumGradient>,
                                          PoolImage<kAverageGradient>};
  kPasses[static_cast<int>(pass)](pooling);
}

void TransposeFloats(float* target, Index target_stride, const float* source, Index source_stride,
                     Index rows, Index columns) {
  ForEachVector(rows, [&](Index row, Index height) __attribute__((always_inline)) {
    ForEachVector(columns, [&](Index column, Index width) __attribute__((always_inline)) {
      const float* from = source + column * source_stride + row;
      float* to = target + row * target_stride + column;
      Floats square[kLanes];
#pragma GCC unroll 16
      for (Index i = 0; i < Index{kLanes}; ++i, from += source_stride) {
        square[i] = i < width ? LoadFirst(from, height) : Floats{};
      }
      Transpose(square);
#pragma GCC unroll 16
      for (Index i = 0; i < Index{kLanes}; ++i, to += target_stride) {
        if (i < height) StoreFirst(to, square[i], width);
      }
    });
  });
}

}  // namespace

#define HUCC_DEFINE_KERNELS_NAMED(isa)                                                 \
  extern const ImageKernels kImageKernels_##isa = {Normalize, NormalizeBackward, Pool, \
                                                   TransposeFloats}
#define HUCC_DEFINE_KERNELS(isa) HUCC_DEFINE_KERNELS_NAMED(isa)
HUCC_DEFINE_KERNELS(HUCC_ISA);

}  // namespace hucc::graph
