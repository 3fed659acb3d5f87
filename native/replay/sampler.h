#pragma once

#include <deque>
#include <thread>

#include "replay/replay.h"

namespace hucc {

// Supplies the learner with batches, as fast as the replay's rate limiter allows. If `prefetch` is
// positive, start the sampler on a Context, and it keeps that many batches ready. If `prefetch` is
// 0, Next samples on the caller's thread.
// Threads: one thread may call Next while the Context's thread calls Step. Next blocks, so release
// the GIL first.
class Sampler : public Worker {
 public:
  Sampler(std::shared_ptr<Replay> replay, std::size_t batch_size, std::size_t prefetch)
      : replay_(std::move(replay)), batch_size_(batch_size), prefetch_(prefetch) {
    SetStage("sampling");
  }

  Replay& replay() const { return *replay_; }
  std::size_t batch_size() const { return batch_size_; }
  std::size_t prefetch() const { return prefetch_; }

  // Returns the next batch, or nullopt if none is available within `timeout`.
  std::optional<Replay::Sample> Next(Seconds timeout) {
    if (prefetch_ == 0) {
      if (!replay_->rate_limiter().AwaitSample(timeout)) return std::nullopt;
      return replay_->Draw(batch_size_);
    }
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, timeout, [&] { return !ready_.empty(); })) return std::nullopt;
    Replay::Sample sample = std::move(ready_.front());
    ready_.pop_front();
    lock.unlock();
    changed_.notify_one();
    return sample;
  }

  bool AwaitWork(Seconds timeout) override {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, timeout, [&] { return ready_.size() < prefetch_; })) return false;
    lock.unlock();
    return replay_->rate_limiter().AwaitSample(timeout);
  }

  void Step() override {
    std::optional<Replay::Sample> sample = replay_->Draw(batch_size_);
    if (!sample) return std::this_thread::yield();
    {
      const std::lock_guard lock(mutex_);
      ready_.push_back(std::move(*sample));
    }
    changed_.notify_one();
  }

 private:
  const std::shared_ptr<Replay> replay_;
  const std::size_t batch_size_;
  const std::size_t prefetch_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Replay::Sample> ready_;
};

}  // namespace hucc
