#include "envs/cartpole.h"

#include <cmath>
#include <numbers>

namespace hucc {
namespace {

constexpr double kGravity = 9.8;
constexpr double kPoleMass = 0.1;
constexpr double kTotalMass = kPoleMass + 1.0;
constexpr double kHalfLength = 0.5;
constexpr double kPoleMoment = kPoleMass * kHalfLength;
constexpr double kForces[] = {-10.0, 10.0};
constexpr double kTimeStep = 0.02;
constexpr double kMaxX = 2.4;
constexpr double kMaxTheta = 12 * 2 * std::numbers::pi / 360;

// The dynamics amplify any rounding difference, so these operations are in the same order as in
// Gymnasium.
void Integrate(std::size_t count, const double* force, const double* sin, const double* cos,
               double* __restrict x, double* __restrict x_dot, double* __restrict theta,
               double* __restrict theta_dot) {
  for (std::size_t i = 0; i < count; ++i) {
    const double push =
        (force[i] + kPoleMoment * (theta_dot[i] * theta_dot[i]) * sin[i]) / kTotalMass;
    const double theta_acc =
        (kGravity * sin[i] - cos[i] * push) /
        (kHalfLength * (4.0 / 3.0 - kPoleMass * (cos[i] * cos[i]) / kTotalMass));
    const double x_acc = push - kPoleMoment * theta_acc * cos[i] / kTotalMass;
    x[i] += kTimeStep * x_dot[i];
    x_dot[i] += kTimeStep * x_acc;
    theta[i] += kTimeStep * theta_dot[i];
    theta_dot[i] += kTimeStep * theta_acc;
  }
}

}  // namespace

CartPole::CartPole(std::size_t size, std::int32_t max_episode_steps)
    : EpisodicEnv({FieldOf<float>("obs", {4})}, {FieldOf<std::int64_t>("action")},
                  {FieldOf<double>("x"), FieldOf<double>("x_dot"), FieldOf<double>("theta"),
                   FieldOf<double>("theta_dot")},
                  size, max_episode_steps),
      x_(state_.Column<double>("x")),
      x_dot_(state_.Column<double>("x_dot")),
      theta_(state_.Column<double>("theta")),
      theta_dot_(state_.Column<double>("theta_dot")),
      force_(size),
      sin_(size),
      cos_(size) {}

void CartPole::ResetEnv(std::size_t env) {
  for (double* value : {x_, x_dot_, theta_, theta_dot_}) value[env] = 0.1 * rng_.Uniform() - 0.05;
}

void CartPole::Observe(std::size_t env, Batch& target) const {
  float* observation = reinterpret_cast<float*>(target.At(0)) + 4 * env;
  for (const double* value : {x_, x_dot_, theta_, theta_dot_}) {
    *observation++ = static_cast<float>(value[env]);
  }
}

void CartPole::Step() {
  const std::size_t count = size();
  const auto* pushes = actions<std::uint64_t>();
  for (std::size_t env = 0; env < count; ++env) {
    if (pushes[env] > 1) Require(false, "CartPole's actions are 0 and 1");
    force_[env] = kForces[pushes[env]];
    const double theta = theta_[env];
    sin_[env] = std::sin(theta);
    cos_[env] = std::cos(theta);
  }
  Integrate(count, force_.data(), sin_.data(), cos_.data(), x_, x_dot_, theta_, theta_dot_);
  StepAll(*this, [this](std::size_t env) {
    return Result{
        1, static_cast<bool>((std::abs(x_[env]) > kMaxX) | (std::abs(theta_[env]) > kMaxTheta))};
  });
}

}  // namespace hucc
