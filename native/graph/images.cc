#include "graph/images.h"

#include <algorithm>

namespace hucc::graph {
namespace {

std::size_t CountOf(const Array& array) {
  std::size_t count = 1;
  for (const std::int64_t size : array.shape) count *= size;
  return count;
}

Normalization Described(const Array& x, const Array& weight, const Array& mean,
                        const Array& scale) {
  Require(x.shape.size() == 3 && mean.shape.size() == 2 && x.shape[2] % mean.shape[1] == 0,
          "a normalisation needs three axes, and groups that divide the channels");
  const std::int64_t samples = x.shape[0], channels = x.shape[2], groups = mean.shape[1];
  return {samples,
          x.shape[1],
          channels,
          channels,
          groups,
          x.Floats(CountOf(x)),
          weight.Floats(channels),
          mean.Floats(samples * groups),
          scale.Floats(samples * groups)};
}

struct alignas(64) CacheLine {
  float floats[16];
};

std::vector<CacheLine> ScratchFor(const Normalization& layer) {
  return std::vector<CacheLine>(ImageKernels::kScratchRows * ((layer.channels + 15) / 16));
}

// Calls part(layer, first) with ranges of the channels that start at `first`. Only the channels of
// a batch normalisation, which has one sample and no groups, are divided.
template <typename Part>
Operation ByChannels(const Normalization& layer, std::shared_ptr<ThreadPool> thread_pool,
                     Part part) {
  if (layer.samples > 1 || layer.groups < layer.channels) return part(layer, 0);
  const std::int64_t lines = (layer.channels + 15) / 16,
                     elements = layer.positions * layer.channels;
  return InParts(lines, elements, thread_pool, [&](std::int64_t first, std::int64_t end) {
    Normalization own = layer;
    first *= 16;
    own.channels = own.groups = std::min(16 * end, layer.channels) - first;
    own.x += first, own.weight += first, own.mean += first, own.scale += first;
    return part(own, first);
  });
}

}  // namespace

Operation Normalize(const std::vector<Array>& arrays, float epsilon, const Kernels& kernels,
                    std::shared_ptr<ThreadPool> thread_pool) {
  Require(arrays.size() == 7, "a normalisation takes seven arrays");
  const Array &y = arrays[0], &mean = arrays[1], &variance = arrays[2], &scale = arrays[3];
  const Array &x = arrays[4], &weight = arrays[5], &bias = arrays[6];
  const Normalization layer = Described(x, weight, mean, scale);
  float *const biases = bias.Floats(layer.channels), *const outputs = y.Floats(CountOf(x));
  float* const variances = variance.Floats(CountOf(mean));
  return ByChannels(layer, thread_pool, [&](const Normalization& own, std::int64_t first) {
    return Operation([=, &images = ImageKernelsOf(kernels), scratch = ScratchFor(own)]() mutable {
      images.normalize(own, biases + first, epsilon, outputs + first, variances + first,
                       scratch[0].floats);
    });
  });
}

Operation NormalizeBackward(const std::vector<Array>& arrays, const Kernels& kernels,
                            std::shared_ptr<ThreadPool> thread_pool) {
  Require(arrays.size() == 8, "a normalisation's gradient takes eight arrays");
  const Array &dx = arrays[0], &dweight = arrays[1], &dbias = arrays[2], &dy = arrays[3];
  const Array &x = arrays[4], &mean = arrays[5], &scale = arrays[6], &weight = arrays[7];
  const Normalization layer = Described(x, weight, mean, scale);
  float *const of_y = dy.Floats(CountOf(x)), *const of_x = dx.Floats(CountOf(x));
  float *const of_weight = dweight.Floats(layer.channels), *const of_bias =
                                                               dbias.Floats(layer.channels);
  return ByChannels(layer, thread_pool, [&](const Normalization& own, std::int64_t first) {
    return Operation([=, &images = ImageKernelsOf(kernels), scratch = ScratchFor(own)]() mutable {
      images.normalize_backward(own, of_y + first, of_x + first, of_weight + first, of_bias + first,
                                scratch[0].floats);
    });
  });
}

Operation Pool(PoolingPass pass, const Array& images, const Array& pooled, const Array* gradient,
               std::vector<PoolingWindow> rows, std::vector<PoolingWindow> columns,
               const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool) {
  const Shape& shape = images.shape;
  Require(shape.size() == 4 &&
              pooled.shape == Shape{shape[0], std::ssize(rows), std::ssize(columns), shape[3]} &&
              (gradient != nullptr) == (pass >= PoolingPass::kMaximumGradient),
          "a pooling's arrays don't match");
  for (const auto& [windows, size] : {std::pair(&rows, shape[1]), std::pair(&columns, shape[2])}) {
    for (const PoolingWindow& window : *windows) {
      Require(window.first >= 0 && window.end <= size && window.step > 0 && window.step <= size,
              "a pooling's window lies outside the image");
    }
  }
  Array results = pooled;
  if (pass == PoolingPass::kPlaceOfMaximum) {
    Require(pooled.dtype == kDTypeOf<std::int32_t>, "places must be int32");
    results.dtype = kDTypeOf<float>;
  }
  const std::size_t count = shape[0], area = CountOf(images) / count;
  const std::size_t pooled_area = CountOf(pooled) / count;
  float *const x = images.Floats(count * area), *const y = results.Floats(count * pooled_area);
  float* const dx = gradient ? gradient->Floats(count * area) : nullptr;
  return InParts(count, count * area, thread_pool, [&](std::int64_t first, std::int64_t end) {
    return Operation([=, &kernels, width = shape[2], channels = shape[3]] {
      for (std::int64_t i = first; i < end; ++i) {
        if (dx) std::fill_n(dx + i * area, area, 0.f);
        ImageKernelsOf(kernels).pool(pass, {width, channels, std::ssize(rows), std::ssize(columns),
                                            rows.data(), columns.data(), x + i * area,
                                            y + i * pooled_area, dx ? dx + i * area : nullptr});
      }
    });
  });
}

}  // namespace hucc::graph
