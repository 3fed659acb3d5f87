#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace hucc {

// A thread pool for bursts of work that last about a millisecond. Waking a sleeping thread takes a
// large part of that time, so the workers spin briefly after each burst before they sleep.
// Threads: any thread may call Run. Concurrent calls run one after another. All calls must return
// before the pool is destroyed.
class ThreadPool {
 public:
  // `size` is the number of threads, including the one that calls Run. Throws std::invalid_argument
  // unless it is from 1 to 64.
  explicit ThreadPool(std::size_t size);
  ~ThreadPool();

  std::size_t size() const { return workers_.size() + 1; }
  // Calls work(i) once for each i in [0, tasks), on whichever thread is free, and blocks until all
  // calls have finished. If any of them threw, rethrows one of the exceptions. The caller takes
  // tasks from the front and the workers from the back, so a core tends to meet its own data again.
  void Run(std::size_t tasks, const std::function<void(std::size_t)>& work);

 private:
  void WorkerLoop();
  void RunTasks(bool from_front);

  std::mutex run_mutex_;
  std::atomic<std::size_t> unclaimed_ = 0, unfinished_ = 0;
  std::atomic<std::size_t> front_ = 0, back_ = 0;  // the range of tasks that nobody has taken
  const std::function<void(std::size_t)>* work_ = nullptr;  // valid while a task is unfinished

  std::mutex mutex_;  // guards the next three members
  std::condition_variable wake_;
  std::exception_ptr error_;
  bool closing_ = false;

  std::vector<std::thread> workers_;
};

}  // namespace hucc
