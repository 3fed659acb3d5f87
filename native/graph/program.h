#pragma once

#include <mutex>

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

 private:
  std::mutex mutex_;
  std::vector<Operation> operations_;
};

}  // namespace hucc::graph
