#pragma once

#include <atomic>
#include <mutex>

#include "core/batch.h"

namespace hucc {

// Publishes versioned weights. A snapshot never changes, so an actor cannot see half an update,
// and the lock covers only a pointer's swap, so a slow actor cannot hold the learner up.
// Threads: one may Publish; any may read.
class ModelLocker {
 public:
  struct Snapshot {
    std::int64_t version = 0;
    std::shared_ptr<const Batch> weights;  // one row; a field a tensor
  };

  // Starts at version 0, with zeros.
  explicit ModelLocker(Spec spec)
      : spec_(std::move(spec)), latest_{0, std::make_shared<Batch>(spec_, 1)} {}

  const Spec& spec() const { return spec_; }
  // Takes no lock: poll this, and call Latest when it moves.
  std::int64_t version() const { return version_.load(std::memory_order_acquire); }

  void Publish(Inputs tensors) {
    auto copy = std::make_shared<Batch>(spec_, 1);
    copy->Write(0, tensors, 0, 1);
    Snapshot snapshot{version() + 1, std::move(copy)};
    const std::lock_guard lock(mutex_);
    std::swap(latest_, snapshot);  // the old weights are freed once the lock is released
    version_.store(latest_.version, std::memory_order_release);
  }

  Snapshot Latest() const {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

 private:
  const Spec spec_;
  mutable std::mutex mutex_;
  Snapshot latest_;
  std::atomic<std::int64_t> version_ = 0;
};

}  // namespace hucc
