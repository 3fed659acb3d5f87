#include "envs/point_mass.h"

#include <algorithm>

namespace hucc {
namespace {

constexpr float kMaxSpeed = 0.1f;  // distance per step, along each axis
constexpr float kDrag = 0.5f;      // the fraction of the velocity that is lost per step
constexpr float kStartSpread = 0.1f;

// Returns whether the axis-aligned segment between two points intersects the rectangle.
bool Intersects(const PointMass::Rectangle& rectangle, const float* from, const float* to) {
  const auto overlaps = [&](std::size_t axis) {
    return std::max(from[axis], to[axis]) >= rectangle[axis] &&
           std::min(from[axis], to[axis]) <= rectangle[2 + axis];
  };
  return overlaps(0) && overlaps(1);
}

Field Pair(std::string name) { return FieldOf<float>(std::move(name), {2}); }

}  // namespace

PointMass::PointMass(std::size_t size, std::int32_t max_episode_steps, std::vector<Rectangle> walls,
                     std::optional<Rectangle> target)
    : EpisodicEnv({Pair("obs.observation"), Pair("obs.position"), Pair("obs._goal_space")},
                  {Pair("action")}, {Pair("position"), Pair("velocity")}, size, max_episode_steps),
      walls_(std::move(walls)),
      target_(target),
      positions_(state_.Column<float>("position", {2})),
      velocities_(state_.Column<float>("velocity", {2})) {}

void PointMass::ResetEnv(std::size_t env) {
  for (std::size_t i : {2 * env, 2 * env + 1}) {
    positions_[i] = kStartSpread * static_cast<float>(2 * rng_.Uniform() - 1);
    velocities_[i] = 0;
  }
}

void PointMass::Observe(std::size_t env, Batch& target) const {
  std::size_t field = 0;
  for (const float* source : {velocities_, positions_, positions_}) {
    std::copy_n(source + 2 * env, 2, reinterpret_cast<float*>(target.At(field++, env)));
  }
}

void PointMass::Step() {
  StepAll(*this, [this](std::size_t env) {
    float *position = positions_ + 2 * env, *velocity = velocities_ + 2 * env;
    // Move along each axis separately, so that the point slides along walls.
    for (std::size_t axis : {0, 1}) {
      const float force = std::clamp(actions<float>()[2 * env + axis], -1.f, 1.f);
      velocity[axis] += kDrag * (force - velocity[axis]);
      float moved[] = {position[0], position[1]};
      moved[axis] += kMaxSpeed * velocity[axis];
      const auto blocks = [&](const Rectangle& wall) { return Intersects(wall, position, moved); };
      if (std::ranges::any_of(walls_, blocks)) {
        velocity[axis] = 0;
      } else {
        position[axis] = moved[axis];
      }
    }
    const bool arrived = target_ && Intersects(*target_, position, position);
    return Result{arrived ? 1.f : 0.f, arrived};
  });
}

}  // namespace hucc
