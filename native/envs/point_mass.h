#pragma once

#include <array>

#include "envs/episodic_env.h"

namespace hucc {

// A point mass that is pushed across a plane, with drag. It starts near the origin and is blocked
// by walls. The only reward is 1 for entering the target, which ends the episode.
//
// The observation's fields are "obs.observation" (the velocity, as a fraction of the maximum
// speed), "obs.position" and "obs._goal_space" (a copy of the position), each [2]. The action is a
// force in [-1, 1]^2.
class PointMass final : public EpisodicEnv {
 public:
  using Rectangle = std::array<float, 4>;  // left, bottom, right, top

  PointMass(std::size_t size, std::int32_t max_episode_steps, std::vector<Rectangle> walls,
            std::optional<Rectangle> target);

  void Step() override;
  void ResetEnv(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  const std::vector<Rectangle> walls_;
  const std::optional<Rectangle> target_;
  float *const positions_, *const velocities_;  // [envs, 2]
};

}  // namespace hucc
