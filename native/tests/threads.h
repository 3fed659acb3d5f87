#pragma once

#include <thread>
#include <vector>

#include "core/worker.h"

namespace hucc {

// A timeout that is long enough to be reached only if there is a bug.
constexpr Seconds kTestTimeout{30};

// Runs body(0) ... body(count - 1) on separate threads, and waits for them.
template <typename Body>
void InParallel(int count, Body body) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

// Polls `condition` until it is true. Returns false if it is still false after kTestTimeout.
template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kTestTimeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace hucc
