#pragma once

#include "core/model_locker.h"
#include "nn/kernels.h"

namespace hucc {

// Dense layers that read their weights from a locker's snapshot.
// Threads: one at a time.
class LockedLayers {
 public:
  explicit LockedLayers(std::shared_ptr<const ModelLocker> locker) : locker_(std::move(locker)) {}

  void Add(const std::string& weight, const std::string& bias, std::size_t inputs,
           std::size_t outputs, Activation activation) {
    layers_.push_back({nullptr, nullptr, inputs, outputs, activation});
    Bind(&DenseLayer::weight, weight, {outputs, inputs});
    Bind(&DenseLayer::bias, bias, {outputs});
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
  std::vector<DenseLayer> layers_;
  std::vector<Binding> bindings_;
  ModelLocker::Snapshot snapshot_{-1, nullptr};
};

}  // namespace hucc
