#pragma once

#include <array>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>

#include "core/state.h"
#include "core/worker.h"

namespace hucc {

// Counters that all actors of a run share, along with their step limit and cancellation flag.
// Threads: thread-safe.
class Progress {
 public:
  // Totals over finished episodes.
  struct Episodes {
    std::int64_t count = 0;
    double total_return = 0;
    std::int64_t total_length = 0;
  };

  // The categories into which the actors' time is divided.
  enum Timer { kEnv, kInference, kReplay };
  using Durations = std::array<std::int64_t, 3>;  // nanoseconds, indexed by Timer

  std::int64_t steps() const { return steps_.load(std::memory_order_relaxed); }
  bool limit_reached() const { return steps() >= limit_.load(std::memory_order_relaxed); }
  // Actors start no new step once steps() has reached this limit.
  void set_limit(std::int64_t steps) { limit_ = steps; }
  // Signals that the run has ended and been saved, so actors may return from a long step early.
  void Cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }
  void AddSteps(std::int64_t steps) { steps_.fetch_add(steps, std::memory_order_relaxed); }

  void AddDurations(const Durations& more) {
    for (std::size_t i = 0; i < more.size(); ++i)
      durations_[i].fetch_add(more[i], std::memory_order_relaxed);
  }
  // Returns the time spent by all actors since the previous call.
  Durations TakeDurations() {
    return {durations_[0].exchange(0), durations_[1].exchange(0), durations_[2].exchange(0)};
  }

  void AddEpisodes(const Episodes& more) {
    const std::lock_guard lock(mutex_);
    episodes_.count += more.count;
    episodes_.total_return += more.total_return;
    episodes_.total_length += more.total_length;
  }
  // Returns the episodes that ended since the previous call.
  Episodes TakeEpisodes() {
    const std::lock_guard lock(mutex_);
    return std::exchange(episodes_, {});
  }

 private:
  std::atomic<std::int64_t> steps_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::atomic<std::int64_t> limit_ = std::numeric_limits<std::int64_t>::max();
  std::array<std::atomic<std::int64_t>, 3> durations_{};
  std::mutex mutex_;
  Episodes episodes_;
};

// The base class of workers that produce replay items.
// Threads: call ListState and Restart only while the actor's Context is paused.
class Actor : public Worker {
 public:
  explicit Actor(std::shared_ptr<Progress> progress) : progress_(std::move(progress)) {}

  bool AwaitWork(Seconds timeout) final {
    if (!progress_->limit_reached()) return AwaitInsert(timeout) && !progress_->limit_reached();
    std::this_thread::sleep_for(timeout);
    return false;
  }

  // Lists the actor's state for checkpoints. This excludes the env's state, which the env's owner
  // saves.
  virtual void ListState(StateViews& state) = 0;
  // Ends the episodes in progress. The next step starts new ones from `seed`.
  virtual void Restart(std::uint64_t seed) = 0;

 protected:
  // Waits up to `timeout` until the replay accepts more items, and returns whether it does.
  virtual bool AwaitInsert(Seconds timeout) = 0;

  // Call within a step. Names the stage for the watchdog, and attributes the time from now on to
  // `timer`.
  void BeginStage(Progress::Timer timer, const char* stage) {
    AccumulateTime();
    timer_ = timer;
    SetStage(stage);
  }
  // Call at the end of a step. Adds its timings and `steps` to the run's Progress.
  void EndStep(std::size_t steps) {
    AccumulateTime();
    timer_.reset();
    progress_->AddDurations(std::exchange(durations_, {}));
    progress_->AddSteps(static_cast<std::int64_t>(steps));
  }

  const std::shared_ptr<Progress> progress_;

 private:
  void AccumulateTime() {
    const auto now = std::chrono::steady_clock::now();
    if (timer_) durations_[*timer_] += std::chrono::nanoseconds(now - stage_start_).count();
    stage_start_ = now;
  }

  std::optional<Progress::Timer> timer_;
  std::chrono::steady_clock::time_point stage_start_;
  Progress::Durations durations_{};
};

}  // namespace hucc
