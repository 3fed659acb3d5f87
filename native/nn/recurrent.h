#pragma once

#include "core/function.h"
#include "nn/snapshot_layers.h"

namespace hucc {

// Runs one time step of a recurrent network: a torso, a ReLU, LSTM layers and a linear head. The
// inputs are the torso's inputs and "hidden", [layers, 2, width], which holds each layer's h and
// then its c. The outputs are "output", [outputs], and "next.hidden".
// Threads: use from one thread at a time, so each actor needs its own instance.
class Recurrent : public Function {
 public:
  // The LSTM and the head use the locker's latest tensors under `path`.lstm and `path`.head. Throws
  // std::invalid_argument if those don't match the sizes, or if the torso's output is not [width].
  Recurrent(std::shared_ptr<Function> torso, const std::string& path, std::size_t layers,
            std::size_t width, std::size_t outputs, std::shared_ptr<const ModelLocker> locker,
            const Kernels& kernels);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

 private:
  const std::shared_ptr<Function> torso_;
  const std::size_t layers_, width_;
  const Kernels& kernels_;
  SnapshotLayers dense_;  // two per LSTM layer, and then the head
  std::vector<float> features_;
  Batch blocks_;
};

}  // namespace hucc
