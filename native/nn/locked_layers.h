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
    fields_.emplace_back(IndexOf(locker_->spec(), FieldOf<float>(weight, {outputs, inputs})),
                         IndexOf(locker_->spec(), FieldOf<float>(bias, {outputs})));
  }

  // Valid until the next call.
  std::span<const DenseLayer> Latest() {
    if (locker_->version() == snapshot_.version) return layers_;
    snapshot_ = locker_->Latest();
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      layers_[i].weight = reinterpret_cast<const float*>(snapshot_.weights->At(fields_[i].first));
      layers_[i].bias = reinterpret_cast<const float*>(snapshot_.weights->At(fields_[i].second));
    }
    return layers_;
  }

 private:
  const std::shared_ptr<const ModelLocker> locker_;
  std::vector<DenseLayer> layers_;
  std::vector<std::pair<std::size_t, std::size_t>> fields_;  // of the weight and the bias
  ModelLocker::Snapshot snapshot_{-1, nullptr};
};

}  // namespace hucc
