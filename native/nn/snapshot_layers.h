#pragma once

#include "core/model_locker.h"
#include "nn/kernels.h"

namespace hucc {

// A list of dense layers whose weights point into the latest snapshot of a ModelLocker.
// Threads: use from one thread at a time.
class SnapshotLayers {
 public:
  SnapshotLayers(std::shared_ptr<const ModelLocker> locker, const Kernels& kernels)
      : locker_(std::move(locker)), kernels_(kernels) {}

  // Appends a layer. `weight` and `bias` are the names of its tensors in the locker. Throws
  // std::invalid_argument unless those are float32 with shapes [outputs, inputs] and [outputs].
  void Add(const std::string& weight, const std::string& bias, std::size_t inputs,
           std::size_t outputs, Activation activation) {
    layers_.push_back({nullptr, nullptr, inputs, outputs, activation});
    Bind(&DenseLayer::weight, weight, {outputs, inputs});
    Bind(&DenseLayer::bias, bias, {outputs});
    // Narrow layers stay in float32. They would be no faster in bfloat16, and they are the layers
    // that read observations and output values, where precision matters.
    if (kernels_.pack_bf16 && inputs >= 32 && outputs >= 32) {
      const auto pairs = [&](std::size_t rows) {
        return FieldOf<std::uint32_t>("pairs", {rows, (inputs + 1) / 2});
      };
      bf16_buffers_.emplace_back(layers_.size() - 1,
                                 Batch({pairs(outputs), pairs(kernels_.block_rows)}, 1));
    }
  }
  // Adds a LayerNorm to the last layer, given the names of its tensors.
  void AddNorm(const std::string& weight, const std::string& bias) {
    Bind(&DenseLayer::norm_weight, weight, {layers_.back().outputs});
    Bind(&DenseLayer::norm_bias, bias, {layers_.back().outputs});
  }

  // Returns the layers with the latest weights. The result is valid until the next call.
  std::span<const DenseLayer> Latest() {
    if (locker_->version() == snapshot_.version) return layers_;
    snapshot_ = locker_->Latest();
    for (const auto& [layer, member, field] : bindings_) {
      layers_[layer].*member = reinterpret_cast<const float*>(snapshot_.weights->At(field));
    }
    for (const auto& [layer, buffers] : bf16_buffers_) {
      auto* const weight = reinterpret_cast<std::uint32_t*>(buffers.At(0));
      kernels_.pack_bf16(layers_[layer], weight);
      layers_[layer].bf16_weight = weight;
      layers_[layer].bf16_input = reinterpret_cast<std::uint32_t*>(buffers.At(1));
    }
    return layers_;
  }

 private:
  using Member = const float* DenseLayer::*;
  struct Binding {
    std::size_t layer;
    Member member;
    std::size_t field;
  };

  void Bind(Member member, const std::string& name, std::vector<std::size_t> shape) {
    bindings_.push_back(
        {layers_.size() - 1, member, IndexOf(locker_->spec(), FieldOf<float>(name, shape))});
  }

  const std::shared_ptr<const ModelLocker> locker_;
  const Kernels& kernels_;
  std::vector<DenseLayer> layers_;
  // For each bfloat16 layer: its index, and the buffers for its packed weight and input.
  std::vector<std::pair<std::size_t, Batch>> bf16_buffers_;
  std::vector<Binding> bindings_;
  ModelLocker::Snapshot snapshot_{-1, nullptr};
};

}  // namespace hucc
