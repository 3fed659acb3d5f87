#pragma once

#include <array>
#include <limits>
#include <mutex>
#include <thread>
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

  enum Cost { kEnv, kInference, kReplay };
  using Costs = std::array<std::int64_t, 3>;  // nanoseconds

  std::int64_t steps() const { return steps_.load(std::memory_order_relaxed); }
  bool spent() const { return steps() >= limit_.load(std::memory_order_relaxed); }
  void set_limit(std::int64_t steps) { limit_ = steps; }
  // The run is over, and saved. A long step may be left unfinished.
  void Abandon() { abandoned_ = true; }
  bool abandoned() const { return abandoned_.load(std::memory_order_relaxed); }
  void AddSteps(std::int64_t steps) { steps_.fetch_add(steps, std::memory_order_relaxed); }

  void AddCosts(const Costs& more) {
    for (std::size_t i = 0; i < more.size(); ++i)
      costs_[i].fetch_add(more[i], std::memory_order_relaxed);
  }
  // Those since the last call, over all actors.
  Costs TakeCosts() {
    return {costs_[0].exchange(0), costs_[1].exchange(0), costs_[2].exchange(0)};
  }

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
  std::atomic<bool> abandoned_ = false;
  std::atomic<std::int64_t> limit_ = std::numeric_limits<std::int64_t>::max();
  std::array<std::atomic<std::int64_t>, 3> costs_{};
  std::mutex mutex_;
  Episodes episodes_;
};

// Anything that produces replay items.
// Threads: call these only while its Context is paused.
class Actor : public Worker {
 public:
  explicit Actor(std::shared_ptr<Progress> progress) : progress_(std::move(progress)) {}

  bool AwaitWork(Seconds timeout) final {
    if (!progress_->spent()) return AwaitRoom(timeout) && !progress_->spent();
    std::this_thread::sleep_for(timeout);
    return false;
  }

  // Without its env's, which the env's owner saves.
  virtual void ListState(StateViews& state) = 0;
  // Ends what is under way. The next step starts afresh from this seed.
  virtual void Restart(std::uint64_t seed) = 0;

 protected:
  // Whether the replay wants more items, waiting up to `timeout` for that.
  virtual bool AwaitRoom(Seconds timeout) = 0;

  // Within a step: names the stage for the watchdog, and charges the time from now on to `cost`.
  void Spend(Progress::Cost cost, const char* stage) {
    Charge();
    cost_ = cost;
    Enter(stage);
  }
  // Ends a step, which took this many of the run's steps.
  void Report(std::size_t steps) {
    Charge();
    cost_.reset();
    progress_->AddCosts(std::exchange(costs_, {}));
    progress_->AddSteps(static_cast<std::int64_t>(steps));
  }

  const std::shared_ptr<Progress> progress_;

 private:
  void Charge() {
    const auto now = std::chrono::steady_clock::now();
    if (cost_) costs_[*cost_] += std::chrono::nanoseconds(now - since_).count();
    since_ = now;
  }

  std::optional<Progress::Cost> cost_;
  std::chrono::steady_clock::time_point since_;
  Progress::Costs costs_{};
};

}  // namespace hucc
