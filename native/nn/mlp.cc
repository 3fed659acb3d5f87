#include "nn/mlp.h"

#include <algorithm>
#include <stdexcept>

#include "nn/blocks.h"

namespace hucc {
namespace {

template <typename T>
void EncodeNumbers(const Mlp::Input& input, const std::byte* source, std::size_t rows, float* x,
                   std::size_t stride) {
  const auto* values = reinterpret_cast<const T*>(source);
  const std::size_t width = input.field.elements();
  const float scale = input.scale;
  for (std::size_t e = 0; e < width; ++e) {
    for (std::size_t r = 0; r < rows; ++r) {
      x[e * stride + r] = static_cast<float>(values[r * width + e]) * scale;
    }
  }
}

void EncodeCategories(const Mlp::Input& input, const std::byte* source, std::size_t rows, float* x,
                      std::size_t stride) {
  const auto* values = reinterpret_cast<const std::uint64_t*>(source);
  const std::size_t width = input.classes.size();
  for (std::size_t e = 0; e < width; ++e) {
    const auto classes = static_cast<std::size_t>(input.classes[e]);
    std::fill_n(x, classes * stride, 0.f);
    for (std::size_t r = 0; r < rows; ++r) {
      const std::size_t index = values[r * width + e] - static_cast<std::uint64_t>(input.starts[e]);
      if (index >= classes) {
        throw std::out_of_range("the observation '" + input.field.name + "' holds " +
                                std::to_string(static_cast<std::int64_t>(values[r * width + e])) +
                                ", which is outside its space");
      }
      x[index * stride + r] = 1;
    }
    x += classes * stride;
  }
}

template <typename T, typename... Others>
auto NumberEncoder(const Field& field) -> decltype(&EncodeNumbers<T>) {
  if (field.dtype == kDTypeOf<T>) return EncodeNumbers<T>;
  if constexpr (sizeof...(Others) > 0) return NumberEncoder<Others...>(field);
  throw std::invalid_argument("compiled inference cannot read " + field.Describe());
}

std::size_t Features(const Mlp::Input& input) {
  if (input.classes.empty()) return input.field.elements();
  Require(
      input.field.dtype == kDTypeOf<std::int64_t> &&
          input.classes.size() == input.field.elements() &&
          input.starts.size() == input.classes.size(),
      "a categorical input must be int64, with a number of classes and a start for each element");
  std::size_t features = 0;
  for (std::int64_t classes : input.classes) {
    features += CheckedProduct(static_cast<std::size_t>(classes), 1);
  }
  return features;
}

Spec InputSpec(const std::vector<Mlp::Input>& inputs) {
  Spec spec;
  for (const Mlp::Input& input : inputs) spec.push_back(input.field);
  return spec;
}

Spec OutputSpec(const std::vector<Mlp::Layer>& layers) {
  Require(!layers.empty() && !layers[0].sees_input,
          "an MLP needs at least one layer, and its first layer cannot set sees_input");
  return {FieldOf<float>("output", {layers.back().outputs})};
}

}  // namespace

Mlp::Mlp(std::vector<Input> inputs, const std::vector<Layer>& layers,
         std::shared_ptr<const ModelLocker> locker, const Kernels& kernels)
    : Function(InputSpec(inputs), OutputSpec(layers)),
      kernels_(kernels),
      layers_(std::move(locker), kernels) {
  std::size_t width = 0;
  for (const Input& input : inputs) {
    const Encode encode =
        input.classes.empty()
            ? NumberEncoder<float, bool, std::uint8_t, std::int8_t, std::uint16_t, std::int16_t,
                            std::uint32_t, std::int32_t, std::uint64_t, std::int64_t>(input.field)
            : EncodeCategories;
    encoders_.push_back({input, encode, input.field.bytes(), width});
    width += Features(input);
  }
  std::size_t widest = features_ = width;
  for (const auto& [name, outputs, activation, sees_input, norm] : layers) {
    if (sees_input) width += features_;
    layers_.Add(name + ".weight", name + ".bias", width, outputs, activation);
    if (!norm.empty()) layers_.AddNorm(norm + ".weight", norm + ".bias");
    widest = std::max({widest, width, outputs});
    width = outputs;
  }
  blocks_.emplace(Spec(3, FieldOf<float>("block", {widest})), kernels_.block_rows);
}

void Mlp::Call(Inputs in, Outputs out, std::size_t rows, Rng&) {
  const std::span<const DenseLayer> layers = layers_.Latest();
  const std::size_t stride = kernels_.block_rows;
  const auto block = [&](std::size_t index) {
    return reinterpret_cast<float*>(blocks_->At(index));
  };

  // Run each block through all the layers while it is still in the L1 cache.
  for (std::size_t first = 0; first < rows; first += stride) {
    const std::size_t count = std::min(stride, rows - first);
    float* x = block(0);
    for (std::size_t i = 0; i < encoders_.size(); ++i) {
      const auto& [input, encode, row_bytes, first_feature] = encoders_[i];
      encode(input, in[i] + first * row_bytes, count, x + first_feature * stride, stride);
    }
    std::size_t width = features_;
    for (const DenseLayer& layer : layers) {
      if (layer.inputs > width) std::copy_n(block(0), features_ * stride, x + width * stride);
      float* y = block(x == block(1) ? 2 : 1);
      kernels_.dense(layer, x, y, count);
      x = y;
      width = layer.outputs;
    }
    FromBlock(x, stride, reinterpret_cast<float*>(out[0]) + first * width, width, count, width);
  }
}

}  // namespace hucc
