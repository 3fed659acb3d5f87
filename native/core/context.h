#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/worker.h"

namespace hucc {

// Owns the threads, one a worker: starts, pauses, resumes and terminates them, carries their
// errors out, and names one that is stuck.
//
// Threads start paused. Resume lets them run freely. Advance instead gives each a single step, one
// after the other, which makes a run deterministic.
//
// Threads: one controlling thread calls every method. All that wait have a time limit, and workers
// may need the GIL: release it first.
class Context {
 public:
  struct Failure {
    std::string worker;
    std::string stage;
    std::exception_ptr error;  // null if the worker is stuck
  };
  // Runs a thread's body, for a host language that must set each thread up.
  using ThreadScope = std::function<void(const std::function<void()>& body)>;

  explicit Context(Seconds stuck_after, ThreadScope scope = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  void Start(std::string name, std::shared_ptr<Worker> worker);
  void Resume();
  // True once every worker is between steps. If not, call again to go on waiting.
  [[nodiscard]] bool Pause(Seconds timeout);
  // Begins a round of steps, unless one is under way, and is true once it has ended.
  [[nodiscard]] bool Advance(Seconds timeout);

  // The first error, which has stopped all workers, or else a stuck worker. Call it often: it is
  // the watchdog's clock, so time for which the whole process was suspended is not counted.
  std::optional<Failure> Check();

  // Joins the threads, and abandons those still in a step after `timeout`. They keep alive what
  // they use. False if any was abandoned. Safe to repeat.
  bool Terminate(Seconds timeout);

 private:
  struct Thread;
  struct Shared;

  const Seconds stuck_after_;
  const ThreadScope scope_;
  const std::shared_ptr<Shared> shared_;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
};

}  // namespace hucc
