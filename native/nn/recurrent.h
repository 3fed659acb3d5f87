#pragma once

#include "core/function.h"
#include "nn/locked_layers.h"

namespace hucc {

// One step of a torso, a ReLU, LSTM layers and a linear head, with the locker's latest weights
// under `path`. It takes the torso's inputs and "hidden", which is [layers, 2, width] with each
// layer's h and then its c. It gives "output" and "next.hidden". Threads: one at a time, so each
// actor has its own.
class Recurrent : public Function {
 public:
  Recurrent(std::shared_ptr<Function> torso, const std::string& path, std::size_t layers,
            std::size_t width, std::size_t outputs, std::shared_ptr<const ModelLocker> locker,
            const Kernels& kernels);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

 private:
  const std::shared_ptr<Function> torso_;
  const std::size_t layers_, width_;
  const Kernels& kernels_;
  LockedLayers dense_;  // two for each LSTM layer, and the head
  std::vector<float> features_;
  Batch blocks_;
};

}  // namespace hucc
