#pragma once

#include <thread>
#include <vector>

#include "core/worker.h"

namespace hucc {

// Long enough that only a fault reaches it.
constexpr Seconds kPatience{30};

// Runs body(0) ... body(count - 1) at once, and waits for them.
template <typename Body>
void InParallel(int count, Body body) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace hucc
