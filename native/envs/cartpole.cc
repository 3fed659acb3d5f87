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
constexpr double kLargestX = 2.4;
constexpr double kLargestTheta = 12 * 2 * std::numbers::pi / 360;

// The pole amplifies any difference, so the order of these operations is Gymnasium's.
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
    : VecEnv({FieldOf<float>("obs", {4})}, FieldOf<std::int64_t>("action"), size),
      max_episode_steps_(max_episode_steps),
      state_({FieldOf<double>("x"), FieldOf<double>("x_dot"), FieldOf<double>("theta"),
              FieldOf<double>("theta_dot"), FieldOf<std::int32_t>("steps")},
             size),
      x_(state_.Column<double>("x")),
      x_dot_(state_.Column<double>("x_dot")),
      theta_(state_.Column<double>("theta")),
      theta_dot_(state_.Column<double>("theta_dot")),
      steps_(state_.Column<std::int32_t>("steps")),
      force_(size),
      sin_(size),
      cos_(size) {}

void CartPole::Begin(std::size_t env) {
  for (double* value : {x_, x_dot_, theta_, theta_dot_}) value[env] = 0.1 * rng_.Uniform() - 0.05;
  steps_[env] = 0;
}

void CartPole::Observe(std::size_t env, Batch& target) const {
  float* observation = reinterpret_cast<float*>(target.At(0)) + 4 * env;
  for (const double* value : {x_, x_dot_, theta_, theta_dot_}) {
    *observation++ = static_cast<float>(value[env]);
  }
}

void CartPole::Reset(std::uint64_t seed) {
  rng_ = Rng(seed);
  for (std::size_t env = 0; env < size(); ++env) {
    Begin(env);
    Observe(env, buffers()->observation);
  }
}

void CartPole::Step() {
  Buffers& io = *buffers();
  const std::size_t count = size();
  const auto* actions = reinterpret_cast<const std::uint64_t*>(io.action.At(0));
  for (std::size_t env = 0; env < count; ++env) {
    if (actions[env] > 1) Require(false, "CartPole's actions are 0 and 1");
    force_[env] = kForces[actions[env]];
    const double theta = theta_[env];
    sin_[env] = std::sin(theta);
    cos_[env] = std::cos(theta);
  }
  Integrate(count, force_.data(), sin_.data(), cos_.data(), x_, x_dot_, theta_, theta_dot_);

  float* const rewards = reward();
  bool *const fell = terminated(), *const timed_out = truncated();
  for (std::size_t env = 0; env < count; ++env) {
    rewards[env] = 1;
    fell[env] = std::abs(x_[env]) > kLargestX || std::abs(theta_[env]) > kLargestTheta;
    timed_out[env] = ++steps_[env] >= max_episode_steps_;
    if (fell[env] || timed_out[env]) {
      Observe(env, io.final_observation);
      Begin(env);
    }
    Observe(env, io.observation);
  }
}

bool CartPole::ListState(StateViews& state) {
  state.Add("env.rng", rng_.words());
  state.AddBatch("env.", state_);
  return true;
}

}  // namespace hucc
