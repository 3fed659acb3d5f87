#pragma once

#include "core/function.h"
#include "nn/locked_layers.h"

namespace hucc {

// An MLP's forward pass on the caller's thread, with the locker's latest weights. Its inputs are
// flattened and joined, and its one output is "output".
// Threads: one at a time, so each actor has its own.
class Mlp : public Function {
 public:
  // Numbers are cast to float and scaled. Categories, which have `classes`, become one-hot.
  struct Input {
    Field field;
    float scale = 1;
    std::vector<std::int64_t> classes = {};  // an element each, as is `starts`
    std::vector<std::int64_t> starts = {};
  };
  struct Layer {
    std::string name;  // the locker holds NAME.weight and NAME.bias
    std::size_t outputs;
    Activation activation;
    bool sees_input = false;  // after the layer before's outputs, as in D2RL
    std::string norm = {};    // the name of its LayerNorm, if it has one
  };

  Mlp(std::vector<Input> inputs, const std::vector<Layer>& layers,
      std::shared_ptr<const ModelLocker> locker, const Kernels& kernels);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng&) override;

 private:
  // Writes `rows` of one input into the feature-major block `x`.
  using Encode = void (*)(const Input& input, const std::byte* source, std::size_t rows, float* x,
                          std::size_t stride);
  struct Encoder {
    Input input;
    Encode encode;
    std::size_t row_bytes;
    std::size_t first_feature;
  };

  const Kernels& kernels_;
  std::vector<Encoder> encoders_;
  LockedLayers layers_;
  std::size_t features_ = 0;
  std::optional<Batch> blocks_;  // the input, and two that layers take turns to write
};

}  // namespace hucc
