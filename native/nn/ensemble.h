#pragma once

#include "core/thread_pool.h"
#include "nn/backprop.h"

namespace hucc {

// An ensemble of MLPs that have the same shape and the same input. A pass that is large enough runs
// on a thread pool, split first by member and then by rows.
// Threads: thread-safe, provided that each thread uses its own Pass.
class Ensemble {
 public:
  // The record of a forward pass, which Backward needs.
  struct Pass {
    std::size_t rows = 0;
    std::size_t parts = 1;  // the number of parts into which each member's rows are split
    bool parallel = false;  // whether the pass uses the thread pool
    std::vector<Backprop::Tape> tapes;  // [members, parts]
  };

  // Throws std::invalid_argument if `members` is empty.
  Ensemble(std::vector<Backprop> members, std::shared_ptr<ThreadPool> thread_pool);

  std::size_t size() const { return members_.size(); }
  const Backprop& member() const { return members_.front(); }
  // Returns the number of floats in each layer's weight and bias in turn, over all members.
  std::vector<std::size_t> ParameterSizes() const;

  // Computes y, [members, rows, outputs], from x, [rows, inputs]. `record` keeps the activations
  // for Backward.
  Pass Forward(const float* x, float* y, std::size_t rows, bool record) const;
  // Backpropagates dy, [members, rows, outputs]. Writes the input's gradient to dx, [rows, inputs],
  // unless dx is null. Writes the parameters' gradients to `gradients`, which is either empty or
  // follows ParameterSizes. Throws std::invalid_argument if the pass was not recorded.
  void Backward(const Pass& pass, const float* dy, float* dx,
                std::span<float* const> gradients) const;

 private:
  // Calls work(member, part, first_row, rows) for each task of a pass.
  template <typename Work>
  void ForEachTask(const Pass& pass, Work work) const;

  const std::vector<Backprop> members_;
  const std::shared_ptr<ThreadPool> thread_pool_;
};

}  // namespace hucc
