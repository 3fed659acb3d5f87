#pragma once

#include <atomic>
#include <chrono>

namespace hucc {

using Seconds = std::chrono::duration<double>;

// Work that a Context repeats on a thread: an actor, or a prefetcher.
// Threads: only that thread calls AwaitWork and Step; any may read the stage.
class Worker {
 public:
  virtual ~Worker() = default;

  // Whether a Step is wanted, waiting up to `timeout` for that. All waiting for the learner
  // belongs here: pauses and checkpoints fall between steps, and a long Step counts as stuck.
  virtual bool AwaitWork(Seconds timeout) = 0;
  virtual void Step() = 0;

  // What Step is doing, worded to follow "while".
  const char* stage() const { return stage_.load(std::memory_order_relaxed); }

 protected:
  void Enter(const char* stage) { stage_.store(stage, std::memory_order_relaxed); }

 private:
  std::atomic<const char*> stage_ = "working";
};

}  // namespace hucc
