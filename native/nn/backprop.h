#pragma once

#include <vector>

#include "core/batch.h"
#include "nn/kernels.h"

namespace hucc {

// The forward and backward passes of an MLP for the learner, on weights that the caller owns. For a
// small network, torch spends most of its time between operations, so this runs all the layers as
// one operation.
// Threads: thread-safe, provided that each thread uses its own Tape.
class Backprop {
 public:
  // The activations that the backward pass needs: every layer's input, stored block by block.
  struct Tape {
    std::unique_ptr<float[], decltype(&std::free)> values{nullptr, std::free};
    std::size_t rows = 0;
  };

  // A layer may have a skip connection: if it has more inputs than the previous layer has outputs,
  // the network's input is appended to those outputs. Throws std::invalid_argument if the sizes
  // don't match, the last layer has an activation, or a layer uses GELU or LayerNorm.
  Backprop(std::vector<DenseLayer> layers, const Kernels& kernels);

  const std::vector<DenseLayer>& layers() const { return layers_; }
  std::size_t inputs() const { return layers_.front().inputs; }
  std::size_t outputs() const { return layers_.back().outputs; }

  // Computes y, [rows, outputs], from x, [rows, inputs]. Records the activations in `tape` unless
  // it is null.
  void Forward(const float* x, float* y, std::size_t rows, Tape* tape) const;
  // Backpropagates dy, [rows, outputs]. Adds the input's gradient to dx, [rows, inputs], unless dx
  // is null. Adds the parameters' gradients to `gradients`, which is either empty or has a weight
  // and a bias pointer for each layer in order.
  void Backward(const Tape& tape, const float* dy, float* dx,
                std::span<float* const> gradients) const;

 private:
  Tape Allocate(std::size_t rows) const;
  void BackwardBlock(const float* values, float* deltas, std::size_t rows, float* dx) const;

  const std::vector<DenseLayer> layers_;
  const Kernels& kernels_;
  std::vector<std::size_t> offsets_;  // of each layer's input, then the output, within a block
  std::size_t stride_;                // floats between consecutive blocks
};

}  // namespace hucc
