#pragma once

#include <algorithm>
#include <chrono>
#include <limits>
#include <mutex>
#include <utility>

#include "graph/operations.h"

namespace hucc::graph {

// A fixed list of operations on fixed memory, such as one whole update of a learner.
// Threads: any thread may call any method, and calls run one after another. Nobody else may use the
// operations' arrays during Run.
class Program {
 public:
  void Append(Operation operation) {
    const std::lock_guard lock(mutex_);
    operations_.push_back(std::move(operation));
  }

  // Throws what an operation throws. The operations before that one have then taken effect.
  void Run() {
    const std::lock_guard lock(mutex_);
    for (const Operation& operation : operations_) operation();
  }

  // Runs it that many times, and returns the least seconds that each operation took.
  std::vector<double> Time(std::size_t runs) {
    const std::lock_guard lock(mutex_);
    std::vector least(operations_.size(), std::numeric_limits<double>::infinity());
    for (std::size_t run = 0; run < runs; ++run) {
      auto last = std::chrono::steady_clock::now();
      for (std::size_t i = 0; i < operations_.size(); ++i) {
        operations_[i]();
        const auto start = std::exchange(last, std::chrono::steady_clock::now());
        least[i] = std::min(least[i], std::chrono::duration<double>(last - start).count());
      }
    }
    return least;
  }

 private:
  std::mutex mutex_;
  std::vector<Operation> operations_;
};

}  // namespace hucc::graph
