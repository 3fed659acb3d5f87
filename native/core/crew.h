#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace hucc {

// Helpers for bursts of work that last about a millisecond. Waking a thread takes a good part of
// that, so they stay awake for a moment after each burst.
// Threads: any may Run; they take turns.
class Crew {
 public:
  // `size` counts the caller.
  explicit Crew(std::size_t size);
  ~Crew();

  std::size_t size() const { return helpers_.size() + 1; }
  // Calls work(0) to work(tasks - 1), each once, on whichever thread is free. Throws what one
  // threw.
  void Run(std::size_t tasks, const std::function<void(std::size_t)>& work);

 private:
  void Help();
  void Work();

  std::mutex turn_;
  std::atomic<std::size_t> untaken_ = 0, unfinished_ = 0;
  const std::function<void(std::size_t)>* work_ = nullptr;  // valid while a task is unfinished

  std::mutex mutex_;  // guards the next three
  std::condition_variable woken_;
  std::exception_ptr error_;
  bool closing_ = false;

  std::vector<std::thread> helpers_;
};

}  // namespace hucc
