#pragma once

#include "actors/actor.h"
#include "core/function.h"

namespace hucc {

// A tanh-squashed Gaussian policy. It samples "action" and scales it to the action's bounds. The
// network's "output" is [2 * action size]: the means, followed by the log standard deviations. Call
// throws std::invalid_argument if any of those is not finite.
//
// Without a `log_std_range`, the network gives only the means. The noise is then added after the
// tanh and clipped to the bounds, and its standard deviation is a further input, "noise".
class SquashedGaussian : public Function {
 public:
  struct Options {
    Field action;
    std::vector<float> low, high;  // the bounds of each action element
    std::optional<std::array<float, 2>> log_std_range;
    std::int64_t random_steps;  // actions are uniformly random for this many steps of the run
  };

  // Throws std::invalid_argument unless the action is float32 and matches the bounds and the
  // network.
  SquashedGaussian(std::shared_ptr<Function> network, std::shared_ptr<const Progress> progress,
                   Options options);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

 private:
  const std::shared_ptr<Function> network_;
  const std::shared_ptr<const Progress> progress_;
  const Options options_;
  std::vector<float> moments_;
};

}  // namespace hucc
