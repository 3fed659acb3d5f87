#include "core/thread_pool.h"

#include <utility>

#include "core/spec.h"

namespace hucc {
namespace {

constexpr std::chrono::milliseconds kSpinTime{2};

// Waits for up to `limit`. Other threads may run meanwhile, except at first: the wait is usually
// shorter than the time for which another would then keep the core.
template <typename Condition>
bool SpinUntil(Condition is_met, std::chrono::nanoseconds limit) {
  constexpr std::chrono::microseconds kWithoutYielding{50};
  const auto start = std::chrono::steady_clock::now();
  while (!is_met()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    if (waited > kWithoutYielding) std::this_thread::yield();
  }
  return true;
}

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
    front_ = 0;
    back_ = tasks;
    unfinished_ = tasks;
    unclaimed_ = tasks;
  }
  wake_.notify_all();
  RunTasks(true);
  SpinUntil([this] { return unfinished_ == 0; }, std::chrono::nanoseconds::max());
  const std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::RunTasks(bool from_front) {
  for (std::size_t left = unclaimed_; left > 0; left = unclaimed_) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*work_)(from_front ? front_++ : --back_);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
    --unfinished_;
  }
}

void ThreadPool::WorkerLoop() {
  while (true) {
    if (!SpinUntil([this] { return unclaimed_ > 0; }, kSpinTime)) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return unclaimed_ > 0 || closing_; });
      if (closing_) return;
    }
    RunTasks(false);
  }
}

}  // namespace hucc
