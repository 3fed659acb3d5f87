#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/worker.h"

namespace hucc {

// Runs each Worker on its own thread. A Context starts, pauses, resumes and terminates the threads,
// reports their errors, and acts as a watchdog for workers that are stuck.
//
// Threads start paused. Resume lets them run freely. Advance instead runs one step of each worker
// in turn, which makes a run deterministic.
//
// Threads: one controlling thread calls every method. Every method that blocks has a timeout.
// Release the GIL before calling those, because the workers may need it.
class Context {
 public:
  struct Failure {
    std::string worker;
    std::string stage;
    std::exception_ptr error;  // null if the worker is stuck
  };
  // Wraps the body of each thread, so that a host language can set up its per-thread state.
  using ThreadScope = std::function<void(const std::function<void()>& body)>;

  // A worker counts as stuck when a single step takes longer than `stuck_after`.
  explicit Context(Seconds stuck_after, ThreadScope scope = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // Starts a thread for `worker`. `name` identifies it in a Failure. Throws std::invalid_argument
  // if this context has stopped or already runs that worker.
  void Start(std::string name, std::shared_ptr<Worker> worker);
  void Resume();
  // Asks the workers to pause, and returns true once all of them are between steps. Returns false
  // on timeout, in which case the caller may call again to keep waiting.
  [[nodiscard]] bool Pause(Seconds timeout);
  // Starts a round in which each worker takes one step, unless a round is already in progress.
  // Returns true once the round has ended, or false on timeout. Throws std::invalid_argument unless
  // the context is paused.
  [[nodiscard]] bool Advance(Seconds timeout);

  // Returns the first error that a worker threw, which has stopped all workers. If there is none,
  // returns a stuck worker, if any. Call this often: the watchdog adds up the time between calls,
  // and caps each interval so that a suspension of the whole process does not count as being stuck.
  std::optional<Failure> Check();

  // Stops and joins the threads. A thread that is still in a step after `timeout` is detached, and
  // keeps alive the objects that it uses. Returns false if any was detached. Safe to call again.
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
