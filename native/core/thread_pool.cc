#include "core/thread_pool.h"

#include <utility>

#include "core/spec.h"

namespace hucc {
namespace {

constexpr std::chrono::milliseconds kSpinTime{2};

}  // namespace

ThreadPool::ThreadPool(std::size_t size) {
  Require(size >= 1 && size <= 64, "a thread pool must have from 1 to 64 threads");
  while (workers_.size() + 1 < size) workers_.emplace_back(&ThreadPool::WorkerLoop, this);
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(std::size_t tasks, const std::function<void(std::size_t)>& work) {
  const std::lock_guard run_lock(run_mutex_);
  {
    const std::lock_guard lock(mutex_);
    work_ = &work;
    unfinished_ = tasks;
    unclaimed_ = tasks;
  }
  wake_.notify_all();
  RunTasks();
  while (unfinished_ > 0) std::this_thread::yield();
  const std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::RunTasks() {
  for (std::size_t left = unclaimed_; left > 0; left = unclaimed_) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*work_)(left - 1);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
    --unfinished_;
  }
}

void ThreadPool::WorkerLoop() {
  while (true) {
    const auto spin_until = std::chrono::steady_clock::now() + kSpinTime;
    while (unclaimed_ == 0 && std::chrono::steady_clock::now() < spin_until)
      std::this_thread::yield();
    if (unclaimed_ == 0) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return unclaimed_ > 0 || closing_; });
      if (closing_) return;
    }
    RunTasks();
  }
}

}  // namespace hucc
