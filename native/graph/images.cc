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

}  // namespace

Operation Normalize(const std::vector<Array>& arrays, float epsilon, const Kernels& kernels) {
  Require(arrays.size() == 7, "a normalisation takes seven arrays");
  const Array &y = arrays[0], &mean = arrays[1], &variance = arrays[2], &scale = arrays[3];
  const Array &x = arrays[4], &weight = arrays[5], &bias = arrays[6];
  const Normalization layer = Described(x, weight, mean, scale);
  return [=, &kernels, biases = bias.Floats(layer.channels), outputs = y.Floats(CountOf(x)),
          variances = variance.Floats(CountOf(mean)), scratch = ScratchFor(layer)]() mutable {
    ImageKernelsOf(kernels).normalize(layer, biases, epsilon, outputs, variances,
                                      scratch[0].floats);
  };
}

Operation NormalizeBackward(const std::vector<Array>& arrays, const Kernels& kernels) {
  Require(arrays.size() == 8, "a normalisation's gradient takes eight arrays");
  const Array &dx = arrays[0], &dweight = arrays[1], &dbias = arrays[2], &dy = arrays[3];
  const Array &x = arrays[4], &mean = arrays[5], &scale = arrays[6], &weight = arrays[7];
  const Normalization layer = Described(x, weight, mean, scale);
  return [=, &kernels, of_y = dy.Floats(CountOf(x)), of_x = dx.Floats(CountOf(x)),
          of_weight = dweight.Floats(layer.channels), of_bias = dbias.Floats(layer.channels),
          scratch = ScratchFor(layer)]() mutable {
    ImageKernelsOf(kernels).normalize_backward(layer, of_y, of_x, of_weight, of_bias,
                                               scratch[0].floats);
  };
}

Operation Pool(PoolingPass pass, const Array& images, const Array& pooled, const Array* gradient,
               std::vector<PoolingWindow> rows, std::vector<PoolingWindow> columns,
               const Kernels& kernels) {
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
  return [=, &kernels, width = shape[2], channels = shape[3]] {
    for (std::size_t i = 0; i < count; ++i) {
      if (dx) std::fill_n(dx + i * area, area, 0.f);
      ImageKernelsOf(kernels).pool(
          pass, {width, channels, std::ssize(rows), std::ssize(columns), rows.data(),
                 columns.data(), x + i * area, y + i * pooled_area, dx ? dx + i * area : nullptr});
    }
  };
}

}  // namespace hucc::graph
