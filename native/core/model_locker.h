#pragma once

#include <atomic>
#include <mutex>

#include "core/batch.h"

namespace hucc {

// Publishes versioned weights from the learner to the actors. Snapshots are immutable, so an actor
// never sees a partial update. The lock is held only to swap or copy a pointer, so a slow actor
// cannot block the learner.
// Threads: one thread may call Publish. Any thread may read.
class ModelLocker {
 public:
  struct Snapshot {
    std::int64_t version = 0;
    std::shared_ptr<const Batch> weights;  // one row, with one field per tensor
  };

  // `spec` has one field per tensor. The locker starts at version 0, with all weights zero.
  explicit ModelLocker(Spec spec)
      : spec_(std::move(spec)), latest_{0, std::make_shared<Batch>(spec_, 1)} {}

  const Spec& spec() const { return spec_; }
  // Lock-free. Readers poll this, and call Latest when it changes.
  std::int64_t version() const { return version_.load(std::memory_order_acquire); }

  // Copies `tensors`, which are in the order of spec(), and makes them the next version.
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
