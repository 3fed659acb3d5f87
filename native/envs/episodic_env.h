#pragma once

#include <limits>

#include "core/rng.h"
#include "core/selection.h"
#include "envs/vec_env.h"

namespace hucc {

// A base class that builds a vector env from the rules of a single env. It provides the time limit,
// the automatic resets and the checkpoint state.
class EpisodicEnv : public VecEnv {
 public:
  // `state` describes the state of one env, and `size` is the number of envs. Episodes are
  // truncated after `max_episode_steps` steps.
  EpisodicEnv(const Spec& observation, const Spec& action, const Spec& state, std::size_t size,
              std::int32_t max_episode_steps)
      : VecEnv(observation, action, size),
        state_(Join(state, {FieldOf<std::int32_t>("steps")}), size),
        steps_(state_.Column<std::int32_t>("steps")),
        max_episode_steps_(max_episode_steps) {}

  void Reset(std::uint64_t seed) override {
    rng_ = Rng(seed);
    for (std::size_t env = 0; env < size(); ++env) {
      steps_[env] = 0;
      ResetEnv(env);
      Observe(env, buffers()->observation);
    }
  }

  void ListState(StateViews& state) override {
    state.Add("env.rng", rng_.words());
    state.AddBatch("env.", state_);
  }

 protected:
  static constexpr std::int32_t kNoLimit = std::numeric_limits<std::int32_t>::max();

  struct Result {
    float reward;
    bool terminated;
  };

  // Starts a new episode in one env.
  virtual void ResetEnv(std::size_t env) = 0;
  // Writes one env's observation to row `env` of `target`.
  virtual void Observe(std::size_t env, Batch& target) const = 0;

  // Implements Step. advance(env) must apply that env's action and return a Result. `self` has the
  // final class's type, so that its ResetEnv and Observe can be inlined.
  template <typename Self, typename Advance>
  static void StepAll(Self& self, Advance advance) {
    Buffers& io = *self.buffers();
    float* const rewards = self.reward();
    bool *const terminated = self.terminated(), *const truncated = self.truncated();
    const std::size_t count = self.size();
    for (std::size_t env = 0; env < count; ++env) {
      const Result result = advance(env);
      rewards[env] = result.reward;
      terminated[env] = result.terminated;
    }
    std::int32_t* const steps = self.steps_;
    const std::int32_t limit = self.max_episode_steps_;
    for (std::size_t env = 0; env < count; ++env) truncated[env] = ++steps[env] >= limit;
    const auto has_ended = [=](std::size_t env) -> bool {
      return terminated[env] | truncated[env];
    };
    for (std::size_t env : self.ended_.Where(count, has_ended)) {
      self.Observe(env, io.final_observation);
      self.steps_[env] = 0;
      self.ResetEnv(env);
    }
    for (std::size_t env = 0; env < count; ++env) self.Observe(env, io.observation);
  }

  template <typename T>
  const T* actions(std::size_t field = 0) const {
    return reinterpret_cast<const T*>(buffers()->action.At(field));
  }

  Rng rng_;
  Batch state_;
  std::int32_t* const steps_;  // the number of steps in each env's current episode

 private:
  Selection ended_;
  const std::int32_t max_episode_steps_;
};

}  // namespace hucc
