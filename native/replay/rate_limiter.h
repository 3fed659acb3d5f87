#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "core/worker.h"

namespace hucc {

// Enforces a samples-per-insert ratio, so that results don't depend on whether the actors or the
// learner are faster. Each insert after the warm-up adds `samples_per_insert` to a credit, and each
// sample subtracts 1. Sampling blocks while the credit is negative. Inserting blocks once it is
// a turn's inserts above `slack`, until it is back there. So one of the two can always proceed.
// Threads: thread-safe. The Await methods block, so release the GIL first.
class RateLimiter {
 public:
  struct Options {
    std::int64_t warmup = 1;        // inserts before the first sample
    double samples_per_insert = 0;  // 0 disables the ratio
    double slack = 0;               // the credit at which blocked inserts go on
  };
  struct Counts {
    std::int64_t inserted = 0;
    std::int64_t sampled = 0;
  };

  // `turn` counts inserts. An actor that woke for each step would always find the caches cold.
  // A turn is at most a sixteenth of the inserts since the warm-up, so short runs keep the ratio.
  RateLimiter(Options options, std::size_t turn) : options_(options), turn_(turn) {}

  // These two wait up to `timeout` until inserting or sampling is allowed, and return whether it
  // is.
  bool AwaitInsert(Seconds timeout) {
    std::unique_lock lock(mutex_);
    const auto turn = std::clamp<std::int64_t>((counts_.inserted - options_.warmup) / 16, 0, turn_);
    holds_inserts_ |=
        Credit() > options_.slack + static_cast<double>(turn) * options_.samples_per_insert;
    return Await(lock, may_insert_, timeout, [this] { return !holds_inserts_; });
  }
  bool AwaitSample(Seconds timeout) {
    std::unique_lock lock(mutex_);
    return Await(lock, may_sample_, timeout, [this] { return MaySample(); });
  }

  // Whether inserting is blocked, and will still be after that many more samples.
  bool HoldsInsertsBeyond(std::size_t samples) const {
    const std::lock_guard lock(mutex_);
    return holds_inserts_ && Credit() - static_cast<double>(samples) > options_.slack;
  }

  // Records inserts and samples, and wakes the threads that may now proceed.
  void Add(Counts more) {
    std::unique_lock lock(mutex_);
    counts_.inserted += more.inserted;
    counts_.sampled += more.sampled;
    holds_inserts_ &= Credit() > options_.slack;
    const bool insert = !holds_inserts_, sample = MaySample();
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
  static bool Await(std::unique_lock<std::mutex>& lock, std::condition_variable& signal,
                    Seconds timeout, Ready ready) {
    return ready() || (timeout > Seconds{0} && signal.wait_for(lock, timeout, ready));
  }

  double Credit() const {
    if (options_.samples_per_insert == 0) return 0;
    return options_.samples_per_insert * static_cast<double>(counts_.inserted - options_.warmup) -
           static_cast<double>(counts_.sampled);
  }
  bool MaySample() const { return counts_.inserted >= options_.warmup && Credit() >= 0; }

  const Options options_;
  const std::int64_t turn_;
  mutable std::mutex mutex_;
  std::condition_variable may_insert_, may_sample_;
  Counts counts_;
  bool holds_inserts_ = false;
};

}  // namespace hucc
