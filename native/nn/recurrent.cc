#include "nn/recurrent.h"

#include <algorithm>

#include "nn/blocks.h"

namespace hucc {
namespace {

// A wide LSTM's weights don't fit in the cache, so each slice of the weights is applied to a group
// of blocks before the next slice is loaded.
constexpr std::size_t kBlocksPerGroup = 8, kSliceWeights = 32 << 10;

}  // namespace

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
      dense_(std::move(locker), kernels),
      blocks_(Spec(5, FieldOf<float>("block", {std::max(CheckedProduct(4, width), outputs)})),
              kBlocksPerGroup * kernels.block_rows) {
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
  std::size_t x = 0, hidden = 1;  // field indices in blocks_
  constexpr std::size_t kCell = 2, kFromInput = 3, kFromHidden = 4;

  for (std::size_t first = 0; first < rows; first += kBlocksPerGroup * block_rows) {
    // Calls visit(block, row, count) for each block of the group, where block(field) returns the
    // address of that block in a field of blocks_.
    const auto each_block = [&](auto visit) {
      for (std::size_t row = first; row < std::min(rows, first + kBlocksPerGroup * block_rows);
           row += block_rows) {
        const auto block = [&](std::size_t field) {
          return reinterpret_cast<float*>(blocks_.At(field, row - first));
        };
        visit(block, row, std::min(block_rows, rows - row));
      }
    };
    const auto multiply = [&](const DenseLayer& whole, std::size_t from, std::size_t to) {
      const std::size_t step = std::max<std::size_t>(kSliceWeights / width_ / 4, 1) * 4;
      for (std::size_t o = 0; o < whole.outputs; o += step) {
        DenseLayer slice = whole;
        slice.outputs = std::min(step, whole.outputs - o);
        slice.weight += o * width_;
        slice.bias += o;
        if (slice.bf16_weight) slice.bf16_weight += o * ((width_ + 1) / 2);
        each_block([&](auto block, auto, auto count) {
          kernels_.dense(slice, block(from), block(to) + o * block_rows, count);
        });
      }
    };

    each_block([&](auto block, auto row, auto count) {
      ToBlock(&features_[row * width_], width_, count, width_, block(x), block_rows);
    });
    for (std::size_t layer = 0; layer < layers_; ++layer, std::swap(x, hidden)) {
      const float* before = reinterpret_cast<const float*>(in.back()) + layer * 2 * width_;
      float* after = reinterpret_cast<float*>(out[1]) + layer * 2 * width_;
      each_block([&](auto block, auto row, auto count) {
        ToBlock(before + row * state_size, state_size, count, width_, block(hidden), block_rows);
        ToBlock(before + row * state_size + width_, state_size, count, width_, block(kCell),
                block_rows);
      });
      multiply(dense[2 * layer], x, kFromInput);
      multiply(dense[2 * layer + 1], hidden, kFromHidden);
      each_block([&](auto block, auto row, auto count) {
        kernels_.lstm(block(kFromInput), block(kFromHidden), width_, block(hidden), block(kCell));
        FromBlock(block(hidden), block_rows, after + row * state_size, state_size, count, width_);
        FromBlock(block(kCell), block_rows, after + row * state_size + width_, state_size, count,
                  width_);
      });
    }
    multiply(dense.back(), x, kFromInput);
    each_block([&](auto block, auto row, auto count) {
      FromBlock(block(kFromInput), block_rows, reinterpret_cast<float*>(out[0]) + row * outputs,
                outputs, count, outputs);
    });
  }
}

}  // namespace hucc
