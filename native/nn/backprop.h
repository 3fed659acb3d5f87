#pragma once

#include <vector>

#include "core/batch.h"
#include "nn/kernels.h"

namespace hucc {

// An MLP's forward and backward passes for the learner, on weights that the caller owns. A small
// network spends most of its time in torch between operations; here it is one operation.
// Threads: any, each with its own Tape.
class Backprop {
 public:
  // What the forward pass leaves for the backward pass: every layer's input, block by block.
  struct Tape {
    std::unique_ptr<float[], decltype(&std::free)> values{nullptr, std::free};
    std::size_t rows = 0;
  };

  // A layer with more inputs than the one before has outputs sees the network's input after those.
  Backprop(std::vector<DenseLayer> layers, const Kernels& kernels);

  const std::vector<DenseLayer>& layers() const { return layers_; }
  std::size_t inputs() const { return layers_.front().inputs; }
  std::size_t outputs() const { return layers_.back().outputs; }

  // x is [rows, inputs] and y [rows, outputs]. `tape` may be null.
  void Forward(const float* x, float* y, std::size_t rows, Tape* tape) const;
  // Adds to dx unless it is null, and to `gradients`, which is empty or holds each layer's weight
  // and bias in turn.
  void Backward(const Tape& tape, const float* dy, float* dx,
                std::span<float* const> gradients) const;

 private:
  Tape Allocate(std::size_t rows) const;
  void BackwardBlock(const float* values, float* deltas, std::size_t rows, float* dx) const;

  const std::vector<DenseLayer> layers_;
  const Kernels& kernels_;
  std::vector<std::size_t> slots_;  // in a block: where each layer's input is, and the output
  std::size_t stride_;              // between blocks
};

}  // namespace hucc
