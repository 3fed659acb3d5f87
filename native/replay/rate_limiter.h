#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "core/worker.h"

namespace hucc {

// Enforces a samples-per-insert ratio, so that results don't depend on whether the actors or the
// learner are faster. Each insert after the warm-up adds `samples_per_insert` to a credit, and each
// sample subtracts 1. Sampling blocks while the credit is negative, and inserting blocks while it
// is above `slack`, so one of the two can always proceed.
// Threads: thread-safe. The Await methods block, so release the GIL first.
class RateLimiter {
 public:
  struct Options {
    std::int64_t warmup = 1;        // inserts before the first sample
    double samples_per_insert = 0;  // 0 disables the ratio
    double slack = 0;               // how far the inserts may run ahead, in samples
  };
  struct Counts {
    std::int64_t inserted = 0;
    std::int64_t sampled = 0;
  };

  explicit RateLimiter(Options options) : options_(options) {}

  // These two wait up to `timeout` until inserting or sampling is allowed, and return whether it
  // is.
  bool AwaitInsert(Seconds timeout) {
    return Await(may_insert_, timeout, [this] { return MayInsert(); });
  }
  bool AwaitSample(Seconds timeout) {
    return Await(may_sample_, timeout, [this] { return MaySample(); });
  }

  // Records inserts and samples, and wakes the threads that may now proceed.
  void Add(Counts more) {
    std::unique_lock lock(mutex_);
    counts_.inserted += more.inserted;
    counts_.sampled += more.sampled;
    const bool insert = MayInsert(), sample = MaySample();
    lock.unlock();
    if (insert) may_insert_.notify_all();
    if (sample) may_sample_.notify_all();
  }

  // Returns the credit, or -1 during the warm-up. Sampling is allowed unless it is negative.
  double credit() const {
    const std::lock_guard lock(mutex_);
    return counts_.inserted < options_.warmup ? -1 : Credit();
  }

  Counts counts() const {
    const std::lock_guard lock(mutex_);
    return counts_;
  }

 private:
  template <typename Ready>
  bool Await(std::condition_variable& signal, Seconds timeout, Ready ready) {
    std::unique_lock lock(mutex_);
    return ready() || (timeout > Seconds{0} && signal.wait_for(lock, timeout, ready));
  }

  double Credit() const {
    if (options_.samples_per_insert == 0) return 0;
    return options_.samples_per_insert * static_cast<double>(counts_.inserted - options_.warmup) -
           static_cast<double>(counts_.sampled);
  }
  bool MayInsert() const { return Credit() <= options_.slack; }
  bool MaySample() const { return counts_.inserted >= options_.warmup && Credit() >= 0; }

  const Options options_;
  mutable std::mutex mutex_;
  std::condition_variable may_insert_, may_sample_;
  Counts counts_;
};

}  // namespace hucc
