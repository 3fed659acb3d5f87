#pragma once

#include <limits>
#include <mutex>
#include <utility>

#include "core/state.h"
#include "core/worker.h"

namespace hucc {

// What a run's actors have done together, and how far they may go.
// Threads: any.
class Progress {
 public:
  struct Episodes {
    std::int64_t count = 0;
    double total_return = 0;
    std::int64_t total_length = 0;
  };

  std::int64_t steps() const { return steps_.load(std::memory_order_relaxed); }
  bool spent() const { return steps() >= limit_.load(std::memory_order_relaxed); }
  void set_limit(std::int64_t steps) { limit_ = steps; }
  void AddSteps(std::int64_t steps) { steps_.fetch_add(steps, std::memory_order_relaxed); }

  void AddEpisodes(const Episodes& more) {
    const std::lock_guard lock(mutex_);
    episodes_.count += more.count;
    episodes_.total_return += more.total_return;
    episodes_.total_length += more.total_length;
  }
  // Those that ended since the last call.
  Episodes TakeEpisodes() {
    const std::lock_guard lock(mutex_);
    return std::exchange(episodes_, {});
  }

 private:
  std::atomic<std::int64_t> steps_ = 0;
  std::atomic<std::int64_t> limit_ = std::numeric_limits<std::int64_t>::max();
  std::mutex mutex_;
  Episodes episodes_;
};

// Anything that produces replay items.
// Threads: call these only while its Context is paused.
class Actor : public Worker {
 public:
  // False if it has state that cannot be listed: then a resumed run must Restart it.
  virtual bool ListState(StateViews& state) = 0;
  // Drops what is under way. The next step starts afresh from this seed.
  virtual void Restart(std::uint64_t seed) = 0;
};

}  // namespace hucc
