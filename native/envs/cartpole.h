#pragma once

#include "envs/episodic_env.h"

namespace hucc {

// The cart-pole task of Barto, Sutton and Anderson (1983), with the same constants, Euler
// integration and rounding as Gymnasium's CartPole-v1. Step throws std::invalid_argument unless
// every action is 0 or 1.
class CartPole final : public EpisodicEnv {
 public:
  CartPole(std::size_t size, std::int32_t max_episode_steps);

  void Step() override;
  void ResetEnv(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  double *const x_, *const x_dot_, *const theta_, *const theta_dot_;
  std::vector<double> force_, sin_, cos_;  // scratch
};

}  // namespace hucc
