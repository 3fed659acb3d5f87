#include "envs/pendulum.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hucc {
namespace {

using std::numbers::pi;

constexpr double kGravity = 10;
constexpr double kTimeStep = 0.05;
constexpr double kMaxSpeed = 8;
constexpr float kMaxTorque = 2;

// Wraps an angle to [-pi, pi).
double WrapAngle(double angle) {
  const double turned = std::fmod(angle + pi, 2 * pi);
  return (turned < 0 ? turned + 2 * pi : turned) - pi;
}

}  // namespace

Pendulum::Pendulum(std::size_t size, std::int32_t max_episode_steps)
    : EpisodicEnv({FieldOf<float>("obs", {3})}, {FieldOf<float>("action", {1})},
                  {FieldOf<double>("theta"), FieldOf<double>("theta_dot")}, size,
                  max_episode_steps),
      theta_(state_.Column<double>("theta")),
      theta_dot_(state_.Column<double>("theta_dot")) {}

void Pendulum::ResetEnv(std::size_t env) {
  theta_[env] = pi * (2 * rng_.Uniform() - 1);
  theta_dot_[env] = 2 * rng_.Uniform() - 1;
}

void Pendulum::Observe(std::size_t env, Batch& target) const {
  auto* observation = reinterpret_cast<float*>(target.At(0, env));
  observation[0] = static_cast<float>(std::cos(theta_[env]));
  observation[1] = static_cast<float>(std::sin(theta_[env]));
  observation[2] = static_cast<float>(theta_dot_[env]);
}

void Pendulum::Step() {
  StepAll(*this, [this](std::size_t env) {
    // Products of the torque are computed in float32, as they are in Gymnasium.
    const float torque = std::clamp(actions<float>()[env], -kMaxTorque, kMaxTorque);
    double &theta = theta_[env], &speed = theta_dot_[env];
    const double angle = WrapAngle(theta);
    const double cost = angle * angle + 0.1 * (speed * speed) + 0.001f * (torque * torque);
    speed += (1.5 * kGravity * std::sin(theta) + 3 * torque) * kTimeStep;
    speed = std::clamp(speed, -kMaxSpeed, kMaxSpeed);
    theta += speed * kTimeStep;
    return Result{static_cast<float>(-cost), false};
  });
}

}  // namespace hucc
