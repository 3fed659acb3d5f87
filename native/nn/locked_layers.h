#pragma once

#include "core/model_locker.h"
#include "nn/kernels.h"

namespace hucc {

// Dense layers that read their weights from a locker's snapshot.
// Threads: one at a time.
class LockedLayers {
 public:
  LockedLayers(std::shared_ptr<const ModelLocker> locker, const Kernels& kernels)
      : locker_(std::move(locker)), kernels_(kernels) {}

  void Add(const std::string& weight, const std::string& bias, std::size_t inputs,
           std::size_t outputs, Activation activation) {
    layers_.push_back({nullptr, nullptr, inputs, outputs, activation});
    Bind(&DenseLayer::weight, weight, {outputs, inputs});
    Bind(&DenseLayer::bias, bias, {outputs});
    // Narrow layers gain nothing, and are where observations enter and values leave.
    if (kernels_.halve && inputs >= 32 && outputs >= 32) {
      const auto pairs = [&](std::size_t rows) {
        return FieldOf<std::uint32_t>("pairs", {rows, (inputs + 1) / 2});
      };
      halved_.emplace_back(layers_.size() - 1,
                           Batch({pairs(outputs), pairs(kernels_.block_rows)}, 1));
    }
  }
  // Gives the last layer a LayerNorm.
  void AddNorm(const std::string& weight, const std::string& bias) {
    Bind(&DenseLayer::norm_weight, weight, {layers_.back().outputs});
    Bind(&DenseLayer::norm_bias, bias, {layers_.back().outputs});
  }

  // Valid until the next call.
  std::span<const DenseLayer> Latest() {
    if (locker_->version() == snapshot_.version) return layers_;
    snapshot_ = locker_->Latest();
    for (const auto& [layer, member, field] : bindings_) {
      layers_[layer].*member = reinterpret_cast<const float*>(snapshot_.weights->At(field));
    }
    for (const auto& [layer, room] : halved_) {
      auto* const weight = reinterpret_cast<std::uint32_t*>(room.At(0));
      kernels_.halve(layers_[layer], weight);
      layers_[layer].halved_weight = weight;
      layers_[layer].halved_input = reinterpret_cast<std::uint32_t*>(room.At(1));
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
  std::vector<std::pair<std::size_t, Batch>> halved_;  // a layer, and its weight and input
  std::vector<Binding> bindings_;
  ModelLocker::Snapshot snapshot_{-1, nullptr};
};

}  // namespace hucc
