#include "core/context.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/spec.h"

namespace hucc {
namespace {

// An idle worker notices a pause within this time.
constexpr Seconds kIdleWait{0.002};
// If more time passes between two checks, the process was probably suspended, for example by Ctrl-Z
// or by a laptop going to sleep.
constexpr Seconds kMaxCheckInterval{2.0};

}  // namespace

struct Context::Thread {
  std::string name;
  std::shared_ptr<Worker> worker;
  std::thread handle;
  bool busy = false;                         // guarded by Shared::mutex
  std::atomic<std::uint64_t> heartbeat = 0;  // odd during a step
  std::uint64_t last_heartbeat = 0;          // only Check uses this and `stalled`
  Seconds stalled{0};

  void Step() {
    heartbeat.fetch_add(1, std::memory_order_relaxed);
    worker->Step();
    heartbeat.fetch_add(1, std::memory_order_relaxed);
  }
};

struct Context::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::unique_ptr<Thread>> threads;
  std::atomic<bool> free_running = false;  // written under the mutex, polled without it
  std::optional<std::size_t> turn;         // the thread that steps next, during Advance
  bool stopped = false;
  std::optional<Failure> failure;

  bool Idle() const {
    return !turn && std::ranges::none_of(threads, [](const auto& thread) { return thread->busy; });
  }

  void Stop() {
    stopped = true;
    free_running = false;
    turn.reset();
    changed.notify_all();
  }

  std::exception_ptr Work(Thread& thread, bool one_step) {
    try {
      if (one_step) thread.Step();
      while (free_running.load(std::memory_order_relaxed)) {
        if (thread.worker->AwaitWork(kIdleWait)) thread.Step();
      }
      return nullptr;
    } catch (const std::exception&) {
      return std::current_exception();
    }
  }

  void Run(Thread& thread, std::size_t index) {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return stopped || free_running || turn == index; });
      if (stopped) return;
      const bool one_step = turn == index;
      thread.busy = true;
      lock.unlock();
      std::exception_ptr error = Work(thread, one_step);
      lock.lock();
      if (error && !failure) {
        failure = Failure{thread.name, thread.worker->stage(), std::move(error)};
      }
      if (failure) Stop();
      thread.busy = false;
      if (turn == index && ++*turn == threads.size()) turn.reset();
      lock.unlock();
      changed.notify_all();
      error = nullptr;  // outside the lock, because freeing a Python error takes the GIL
      lock.lock();
    }
  }
};

Context::Context(Seconds stuck_after, ThreadScope scope)
    : stuck_after_(stuck_after), scope_(std::move(scope)), shared_(std::make_shared<Shared>()) {}

Context::~Context() { Terminate(Seconds{1}); }

void Context::Start(std::string name, std::shared_ptr<Worker> worker) {
  const std::lock_guard lock(shared_->mutex);
  Require(!shared_->stopped, "the context has been terminated");
  for (const auto& other : shared_->threads) {
    Require(other->worker != worker, "this worker has already been started");
  }
  const std::size_t index = shared_->threads.size();
  auto thread = std::make_unique<Thread>();
  thread->name = std::move(name);
  thread->worker = std::move(worker);
  thread->handle = std::thread([shared = shared_, scope = scope_, self = thread.get(), index] {
    const auto body = [&] { shared->Run(*self, index); };
    scope ? scope(body) : body();
  });
  shared_->threads.push_back(std::move(thread));
}

void Context::Resume() {
  const std::lock_guard lock(shared_->mutex);
  shared_->free_running = !shared_->stopped;
  shared_->changed.notify_all();
}

bool Context::Pause(Seconds timeout) {
  std::unique_lock lock(shared_->mutex);
  shared_->free_running = false;
  return shared_->changed.wait_for(lock, timeout, [&] { return shared_->Idle(); });
}

bool Context::Advance(Seconds timeout) {
  {
    const std::lock_guard lock(shared_->mutex);
    Require(!shared_->free_running, "the context must be paused before it is advanced");
    if (shared_->Idle() && !shared_->stopped && !shared_->threads.empty()) shared_->turn = 0;
  }
  shared_->changed.notify_all();
  return Pause(timeout);
}

std::optional<Context::Failure> Context::Check() {
  const auto now = std::chrono::steady_clock::now();
  const Seconds elapsed = std::min<Seconds>(now - last_check_, kMaxCheckInterval);
  last_check_ = now;

  const std::lock_guard lock(shared_->mutex);
  if (shared_->failure) return shared_->failure;
  for (const auto& thread : shared_->threads) {
    const std::uint64_t heartbeat = thread->heartbeat.load(std::memory_order_relaxed);
    const bool same_step = heartbeat % 2 == 1 && heartbeat == thread->last_heartbeat;
    thread->last_heartbeat = heartbeat;
    thread->stalled = same_step ? thread->stalled + elapsed : Seconds{0};
    if (thread->stalled > stuck_after_) {
      return Failure{thread->name, thread->worker->stage(), nullptr};
    }
  }
  return std::nullopt;
}

bool Context::Terminate(Seconds timeout) {
  std::unique_lock lock(shared_->mutex);
  if (std::ranges::none_of(shared_->threads, [](const auto& t) { return t->handle.joinable(); })) {
    timeout = Seconds{0};
  }
  shared_->Stop();
  const bool all_ended = shared_->changed.wait_for(lock, timeout, [&] { return shared_->Idle(); });
  for (const auto& thread : shared_->threads) {
    if (thread->busy && thread->handle.joinable()) thread->handle.detach();
  }
  lock.unlock();
  for (const auto& thread : shared_->threads) {
    if (thread->handle.joinable()) thread->handle.join();
  }
  return all_ended;
}

}  // namespace hucc
