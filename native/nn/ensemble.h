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

  // Computes y, [members, rows, outputs], from x, [rows, inputs]. `record` keeps the activations
  // for Backward.
  Pass Forward(const float* x, float* y, std::size_t rows, bool record) const;
  // Backpropagates dy, [members, rows, outputs], and returns the gradients in row 0 of a batch.
  // With `of_weights`, the fields "0", "1", ... are each layer's weight and bias gradients in
  // order, [members, ...]. With `of_input`, the field "x" is the input's gradient, [rows, inputs].
  // Throws std::invalid_argument if the pass was not recorded.
  Batch Backward(const Pass& pass, const float* dy, bool of_input, bool of_weights) const;

 private:
  // Calls work(member, part, first_row, rows) for each task of a pass.
  template <typename Work>
  void ForEachTask(const Pass& pass, Work work) const;

  const std::vector<Backprop> members_;
  const std::shared_ptr<ThreadPool> thread_pool_;
};

}  // namespace hucc
