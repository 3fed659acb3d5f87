#pragma once

#include "core/function.h"
#include "nn/snapshot_layers.h"

namespace hucc {

// Runs an MLP's forward pass on the caller's thread, with the locker's latest weights. The inputs
// are flattened and concatenated. The only output is "output", [the last layer's outputs]. Call
// throws std::out_of_range if a categorical input is outside its range.
// Threads: use from one thread at a time, so each actor needs its own instance.
class Mlp : public Function {
 public:
  // If `classes` is empty, the input is cast to float and multiplied by `scale`. Otherwise it is
  // categorical, and each element is one-hot encoded.
  struct Input {
    Field field;
    float scale = 1;
    std::vector<std::int64_t> classes = {};  // the number of classes of each element
    std::vector<std::int64_t> starts = {};   // the lowest value of each element
  };
  struct Layer {
    std::string name;  // the locker holds NAME.weight and NAME.bias
    std::size_t outputs;
    Activation activation;
    bool sees_input = false;  // whether the MLP's input is appended to this layer's, as in D2RL
    std::string norm = {};    // the name of its LayerNorm, if it has one
  };

  // Throws std::invalid_argument if an input's dtype is not supported, or if the locker's tensors
  // don't match the layers.
  Mlp(std::vector<Input> inputs, const std::vector<Layer>& layers,
      std::shared_ptr<const ModelLocker> locker, const Kernels& kernels);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng&) override;

 private:
  // Writes `rows` rows of one input into the feature-major block `x`.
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
  SnapshotLayers layers_;
  std::size_t features_ = 0;
  std::optional<Batch> blocks_;  // the input block, and two that the layers write alternately
};

}  // namespace hucc
