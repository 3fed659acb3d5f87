#pragma once

#include "core/function.h"

namespace hucc {

// Applies a single-player function to each player of a team. Every input and output gets a leading
// axis of length `players`, and the wrapped function sees each player as a separate row.
class PerPlayer : public Function {
 public:
  PerPlayer(std::shared_ptr<Function> function, std::size_t players)
      : Function(WithAxis(players, function->inputs()), WithAxis(players, function->outputs())),
        function_(std::move(function)),
        players_(players) {}

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override {
    function_->Call(in, out, rows * players_, rng);
  }

 private:
  const std::shared_ptr<Function> function_;
  const std::size_t players_;
};

}  // namespace hucc
