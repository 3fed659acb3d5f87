#pragma once

#include "envs/episodic_env.h"

namespace hucc {

// The pendulum swing-up task, with the same constants and rounding as Gymnasium's Pendulum-v1.
class Pendulum final : public EpisodicEnv {
 public:
  Pendulum(std::size_t size, std::int32_t max_episode_steps);

  void Step() override;
  void ResetEnv(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  double *const theta_, *const theta_dot_;
};

}  // namespace hucc
