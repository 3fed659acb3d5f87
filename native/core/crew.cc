#include "core/crew.h"

#include <utility>

#include "core/spec.h"

namespace hucc {
namespace {

constexpr std::chrono::milliseconds kAwake{2};

}  // namespace

Crew::Crew(std::size_t size) {
  Require(size >= 1 && size <= 64, "a crew has 1 to 64 threads");
  while (helpers_.size() + 1 < size) helpers_.emplace_back(&Crew::Help, this);
}

Crew::~Crew() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  woken_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Crew::Run(std::size_t tasks, const std::function<void(std::size_t)>& work) {
  const std::lock_guard turn(turn_);
  {
    const std::lock_guard lock(mutex_);
    work_ = &work;
    unfinished_ = tasks;
    untaken_ = tasks;
  }
  woken_.notify_all();
  Work();
  while (unfinished_ > 0) std::this_thread::yield();
  const std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Crew::Work() {
  for (std::size_t left = untaken_; left > 0; left = untaken_) {
    if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*work_)(left - 1);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
    --unfinished_;
  }
}

void Crew::Help() {
  while (true) {
    const auto bedtime = std::chrono::steady_clock::now() + kAwake;
    while (untaken_ == 0 && std::chrono::steady_clock::now() < bedtime) std::this_thread::yield();
    if (untaken_ == 0) {
      std::unique_lock lock(mutex_);
      woken_.wait(lock, [this] { return untaken_ > 0 || closing_; });
      if (closing_) return;
    }
    Work();
  }
}

}  // namespace hucc
