#pragma once

#include "actors/actor.h"
#include "core/function.h"

namespace hucc {

// Draws "action" as tanh of a Gaussian, stretched over the action's bounds. The network gives the
// means, and then the logarithms of the standard deviations.
class SquashedGaussian : public Function {
 public:
  struct Options {
    Field action;
    std::vector<float> low, high;  // an element each
    std::array<float, 2> log_std_range;
    std::int64_t random_steps;  // until the run has taken these, actions are uniform
  };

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
