#include "nn/backprop.h"

#include <algorithm>
#include <new>

#include "nn/blocks.h"

namespace hucc {
namespace {

// Weight gradients are accumulated over chunks of about this many rows, which fit in the cache.
constexpr std::size_t kChunkRows = 256;

void AddFromBlock(const float* block, std::size_t block_rows, float* target, std::size_t rows,
                  std::size_t width) {
  for (std::size_t f = 0; f < width; ++f) {
    for (std::size_t r = 0; r < rows; ++r) target[r * width + f] += block[f * block_rows + r];
  }
}

}  // namespace

Backprop::Backprop(std::vector<DenseLayer> layers, const Kernels& kernels)
    : layers_(std::move(layers)), kernels_(kernels), offsets_{0} {
  Require(!layers_.empty() && layers_.back().activation == Activation::kNone,
          "an MLP must end in a layer with no activation");
  std::size_t previous_outputs = inputs();
  for (const DenseLayer& layer : layers_) {
    Require(layer.inputs == previous_outputs || layer.inputs == previous_outputs + inputs(),
            "a layer's input size doesn't match the previous layer's output size");
    Require(layer.activation != Activation::kGelu && !layer.norm_weight,
            "GELU and LayerNorm have no compiled backward pass");
    offsets_.push_back(offsets_.back() + layer.inputs * kernels_.block_rows);
    previous_outputs = layer.outputs;
  }
  // Make the stride a few cache lines longer than a whole number of pages. Otherwise all blocks
  // would map to the same cache sets.
  constexpr std::size_t kPage = 1024, kLine = 16;
  stride_ =
      (offsets_.back() + outputs() * kernels_.block_rows + kPage - 1) / kPage * kPage + 23 * kLine;
}

Backprop::Tape Backprop::Allocate(std::size_t rows) const {
  const std::size_t blocks = rows / kernels_.block_rows + 1;
  Tape tape{.rows = rows};
  tape.values.reset(
      static_cast<float*>(std::aligned_alloc(64, CheckedProduct(blocks, stride_ * sizeof(float)))));
  if (!tape.values) throw std::bad_alloc();
  return tape;
}

void Backprop::Forward(const float* x, float* y, std::size_t rows, Tape* tape) const {
  const std::size_t block_rows = kernels_.block_rows;
  Tape buffer = Allocate(tape ? rows : 0);
  float* block = buffer.values.get();
  for (std::size_t first = 0; first < rows; first += block_rows, block += tape ? stride_ : 0) {
    const std::size_t count = std::min(block_rows, rows - first);
    if (count < block_rows) std::fill_n(block, stride_, 0.f);
    ToBlock(x + first * inputs(), inputs(), count, inputs(), block, block_rows);
    for (std::size_t l = 0; l < layers_.size(); ++l) {
      if (l > 0 && layers_[l].inputs > layers_[l - 1].outputs) {
        std::copy_n(block, offsets_[1], block + offsets_[l + 1] - offsets_[1]);
      }
      kernels_.dense(layers_[l], block + offsets_[l], block + offsets_[l + 1], count);
    }
    FromBlock(block + offsets_.back(), block_rows, y + first * outputs(), outputs(), count,
              outputs());
  }
  if (tape) *tape = std::move(buffer);
}

// `deltas` has the same layout as `values`. On entry it holds the gradient of the output.
void Backprop::BackwardBlock(const float* values, float* deltas, std::size_t rows,
                             float* dx) const {
  const std::size_t block_rows = kernels_.block_rows;
  for (std::size_t l = layers_.size(); l-- > (dx ? 0 : 1);) {
    const std::size_t activated = l > 0 ? layers_[l - 1].outputs : 0;
    kernels_.dense_backward(layers_[l], l > 0 ? layers_[l - 1].activation : Activation::kNone,
                            activated, values + offsets_[l], deltas + offsets_[l + 1],
                            deltas + offsets_[l], rows);
    if (dx && layers_[l].inputs > activated) {
      AddFromBlock(deltas + offsets_[l] + activated * block_rows, block_rows, dx, rows, inputs());
    }
  }
}

void Backprop::Backward(const Tape& tape, const float* dy, float* dx,
                        std::span<float* const> gradients) const {
  const std::size_t block_rows = kernels_.block_rows;
  const std::size_t chunk_rows = (kChunkRows + block_rows - 1) / block_rows * block_rows;
  const Tape scratch = Allocate(gradients.empty() ? 0 : std::min(chunk_rows, tape.rows));
  float* const deltas = scratch.values.get();

  for (std::size_t chunk = 0; chunk < tape.rows; chunk += chunk_rows) {
    const std::size_t rows = std::min(chunk_rows, tape.rows - chunk);
    const float* values = tape.values.get() + chunk / block_rows * stride_;
    for (std::size_t first = 0; first < rows; first += block_rows) {
      const std::size_t count = std::min(block_rows, rows - first), row = chunk + first;
      const std::size_t offset = first / block_rows * stride_;
      float* const block = deltas + (gradients.empty() ? 0 : offset);
      if (count < block_rows) std::fill_n(block, stride_, 0.f);
      ToBlock(dy + row * outputs(), outputs(), count, outputs(), block + offsets_.back(),
              block_rows);
      BackwardBlock(values + offset, block, count, dx ? dx + row * inputs() : nullptr);
    }
    for (std::size_t l = 0; 2 * l < gradients.size(); ++l) {
      kernels_.dense_gradients(layers_[l], values + offsets_[l], deltas + offsets_[l + 1], stride_,
                               rows, gradients[2 * l], gradients[2 * l + 1]);
    }
  }
}

}  // namespace hucc
