#pragma once

#include "core/crew.h"
#include "nn/backprop.h"

namespace hucc {

// MLPs of one shape and one input. A pass with enough work is shared out over threads: by member,
// and then by rows.
// Threads: any, each with its own Pass.
class Ensemble {
 public:
  struct Pass {
    std::size_t rows = 0;
    std::size_t parts = 1;  // into which each member's rows are cut
    bool shared = false;
    std::vector<Backprop::Tape> tapes;  // [members, parts]
  };

  Ensemble(std::vector<Backprop> members, std::shared_ptr<Crew> crew);

  std::size_t size() const { return members_.size(); }
  const Backprop& member() const { return members_.front(); }

  // x is [rows, inputs] and y [members, rows, outputs].
  Pass Forward(const float* x, float* y, std::size_t rows, bool record) const;
  // In its first row: a numbered field [members, ...] for each weight and bias in turn, and "x".
  Batch Backward(const Pass& pass, const float* dy, bool of_input, bool of_weights) const;

 private:
  // Calls work(member, part, first row, rows) for each of a pass's tasks.
  template <typename Work>
  void ShareOut(const Pass& pass, Work work) const;

  const std::vector<Backprop> members_;
  const std::shared_ptr<Crew> crew_;
};

}  // namespace hucc
