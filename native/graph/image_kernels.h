// The kernels of normalisation and pooling, on contiguous channels-last arrays. They are compiled
// once per instruction set: see nn/simd.h.
// Threads: every function here is thread-safe.
#pragma once

#include <cstdint>

namespace hucc::graph {

// x is [samples, positions, channels]. Statistics are taken over a sample's positions and a group
// of neighbouring channels, so this is layer, group and batch normalisation alike.
struct Normalization {
  std::int64_t samples, positions, channels;
  std::int64_t pitch;  // the floats from one position to the next, in x and arrays of its shape
  std::int64_t groups;
  const float *x, *weight;  // the weight is [channels]
  float *mean, *scale;      // [samples, groups]; the scale is the inverse standard deviation
};

// The rows or the columns of the input that one row or column of a pooled image covers.
struct PoolingWindow {
  std::int64_t first, end, step;
  float weight;  // an average is the sum, times the weights of its row and its column
};

enum class PoolingPass {
  kMaximum,
  kPlaceOfMaximum,  // gives row * width + column, as int32
  kAverage,
  kMaximumGradient,  // this and the next read `pooled` as its gradient, and add to `gradient`
  kAverageGradient,
};

// One image [height, width, channels], and its pooled form [rows, columns, channels].
struct Pooling {
  std::int64_t width, channels, rows, columns;
  const PoolingWindow *row_windows, *column_windows;
  const float* image;
  float *pooled, *gradient;
};

struct ImageKernels {
  // Both take room for this many floats for each channel, whose number is rounded up to 16.
  static constexpr std::int64_t kScratchRows = 6;
  // Sets y, the mean, the scale and the biased variance [samples, groups].
  void (*normalize)(const Normalization& layer, const float* bias, float epsilon, float* y,
                    float* variance, float* scratch);
  // Sets the gradients of x, the weight and the bias, given dy, that of y.
  void (*normalize_backward)(const Normalization& layer, const float* dy, float* dx, float* dweight,
                             float* dbias, float* scratch);
  void (*pool)(PoolingPass pass, const Pooling& pooling);
  // Sets target[row * target_stride + column] to source[column * source_stride + row].
  void (*transpose)(float* target, std::int64_t target_stride, const float* source,
                    std::int64_t source_stride, std::int64_t rows, std::int64_t columns);
};

}  // namespace hucc::graph
