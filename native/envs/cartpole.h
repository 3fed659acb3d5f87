#pragma once

#include "core/rng.h"
#include "envs/vec_env.h"

namespace hucc {

// The cart and pole of Barto, Sutton and Anderson (1983), with the constants, Euler steps and
// rounding of Gymnasium's CartPole-v1.
class CartPole : public VecEnv {
 public:
  CartPole(std::size_t size, std::int32_t max_episode_steps);

  void Reset(std::uint64_t seed) override;
  void Step() override;
  bool ListState(StateViews& state) override;

 private:
  void Begin(std::size_t env);
  void Observe(std::size_t env, Batch& target) const;

  const std::int32_t max_episode_steps_;
  Rng rng_;
  Batch state_;
  double *const x_, *const x_dot_, *const theta_, *const theta_dot_;
  std::int32_t* const steps_;
  std::vector<double> force_, sin_, cos_;  // scratch
};

}  // namespace hucc
