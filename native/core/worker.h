#pragma once

#include <atomic>
#include <chrono>

namespace hucc {

using Seconds = std::chrono::duration<double>;

// A task that a Context runs repeatedly on a thread, such as an actor or a prefetcher.
// Threads: only that thread calls AwaitWork and Step. Any thread may call stage().
class Worker {
 public:
  virtual ~Worker() = default;

  // Waits up to `timeout` until there is work to do, and returns whether Step should be called. A
  // worker must wait for the learner here and never in Step, because pauses and checkpoints happen
  // between steps, and the watchdog treats a long Step as stuck.
  virtual bool AwaitWork(Seconds timeout) = 0;
  virtual void Step() = 0;

  // Describes what Step is doing, for error messages such as "actor 0 failed while <stage>".
  const char* stage() const { return stage_.load(std::memory_order_relaxed); }

 protected:
  void SetStage(const char* stage) { stage_.store(stage, std::memory_order_relaxed); }

 private:
  std::atomic<const char*> stage_ = "working";
};

}  // namespace hucc
