#pragma once

#include "envs/episodic_env.h"

namespace hucc {

// The cart and pole of Barto, Sutton and Anderson (1983), with the constants, Euler steps and
// rounding of Gymnasium's CartPole-v1.
class CartPole final : public EpisodicEnv {
 public:
  CartPole(std::size_t size, std::int32_t max_episode_steps);

  void Step() override;
  void Begin(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  double *const x_, *const x_dot_, *const theta_, *const theta_dot_;
  std::vector<double> force_, sin_, cos_;  // scratch
};

}  // namespace hucc
