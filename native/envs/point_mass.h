#pragma once

#include <array>

#include "envs/episodic_env.h"

namespace hucc {

// A point that is pushed across a plane, against drag. It starts near the origin, and stops at
// walls. Its one reward is 1 for entering the target, which ends the episode.
//
// Observations: "obs.observation" (its velocity, as a share of the top speed), "obs.position" and
// "obs._goal_space" (the position again). Actions: a force in [-1, 1]^2.
class PointMass final : public EpisodicEnv {
 public:
  using Rectangle = std::array<float, 4>;  // left, bottom, right, top

  PointMass(std::size_t size, std::int32_t max_episode_steps, std::vector<Rectangle> walls,
            std::optional<Rectangle> target);

  void Step() override;
  void Begin(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  const std::vector<Rectangle> walls_;
  const std::optional<Rectangle> target_;
  float *const positions_, *const velocities_;  // [envs, 2]
};

}  // namespace hucc
