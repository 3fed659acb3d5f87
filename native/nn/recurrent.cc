#include "nn/recurrent.h"

#include <algorithm>

#include "nn/blocks.h"

namespace hucc {

Recurrent::Recurrent(std::shared_ptr<Function> torso, const std::string& path, std::size_t layers,
                     std::size_t width, std::size_t outputs,
                     std::shared_ptr<const ModelLocker> locker, const Kernels& kernels)
    : Function(
          Join(torso->inputs(), {FieldOf<float>("hidden", {layers, 2, width})}),
          {FieldOf<float>("output", {outputs}), FieldOf<float>("next.hidden", {layers, 2, width})}),
      torso_(std::move(torso)),
      layers_(layers),
      width_(width),
      kernels_(kernels),
      dense_(std::move(locker)),
      blocks_(Spec(5, FieldOf<float>("block", {std::max(CheckedProduct(4, width), outputs)})),
              kernels.block_rows) {
  Require(torso_->outputs() == Spec{FieldOf<float>("output", {width})},
          "the torso must be as wide as the LSTM");
  for (std::size_t layer = 0; layer < layers; ++layer) {
    for (const std::string& side :
         {"_ih_l" + std::to_string(layer), "_hh_l" + std::to_string(layer)}) {
      dense_.Add(path + ".lstm.weight" + side, path + ".lstm.bias" + side, width, 4 * width,
                 Activation::kNone);
    }
  }
  dense_.Add(path + ".head.weight", path + ".head.bias", width, outputs, Activation::kNone);
}

void Recurrent::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  features_.resize(rows * width_);
  auto* const features = reinterpret_cast<std::byte*>(features_.data());
  torso_->Call(in.first(in.size() - 1), {&features, 1}, rows, rng);
  for (float& feature : features_) feature = std::max(feature, 0.f);

  const std::span<const DenseLayer> dense = dense_.Latest();
  const std::size_t block_rows = kernels_.block_rows, state_size = layers_ * 2 * width_;
  const std::size_t outputs = dense.back().outputs;
  const auto block = [&](std::size_t index) { return reinterpret_cast<float*>(blocks_.At(index)); };
  float *x = block(0), *hidden = block(1), *const cell = block(2), *const from_input = block(3),
        *const from_hidden = block(4);
  for (std::size_t first = 0; first < rows; first += block_rows) {
    const std::size_t count = std::min(block_rows, rows - first);
    ToBlock(&features_[first * width_], width_, count, width_, x, block_rows);
    for (std::size_t layer = 0; layer < layers_; ++layer) {
      const std::size_t offset = first * state_size + layer * 2 * width_;
      const float* before = reinterpret_cast<const float*>(in.back()) + offset;
      float* after = reinterpret_cast<float*>(out[1]) + offset;
      ToBlock(before, state_size, count, width_, hidden, block_rows);
      ToBlock(before + width_, state_size, count, width_, cell, block_rows);
      kernels_.dense(dense[2 * layer], x, from_input, count);
      kernels_.dense(dense[2 * layer + 1], hidden, from_hidden, count);
      kernels_.lstm(from_input, from_hidden, width_, hidden, cell);
      FromBlock(hidden, block_rows, after, state_size, count, width_);
      FromBlock(cell, block_rows, after + width_, state_size, count, width_);
      std::swap(x, hidden);
    }
    kernels_.dense(dense.back(), x, from_input, count);
    FromBlock(from_input, block_rows, reinterpret_cast<float*>(out[0]) + first * outputs, outputs,
              count, outputs);
  }
}

}  // namespace hucc
