#pragma once

#include <limits>

#include "core/rng.h"
#include "core/selection.h"
#include "envs/vec_env.h"

namespace hucc {

// A vector env made of rules for one env. It adds the time limit, the resets and the saved state.
class EpisodicEnv : public VecEnv {
 public:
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
      Begin(env);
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

  virtual void Begin(std::size_t env) = 0;
  virtual void Observe(std::size_t env, Batch& target) const = 0;

  // The body of a Step, where advance(env) takes that env's action. `self` has the final class, so
  // that its rules are inlined.
  template <typename Self, typename Advance>
  static void StepEach(Self& self, Advance advance) {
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
    for (std::size_t env : self.ended_.Of(count, has_ended)) {
      self.Observe(env, io.final_observation);
      self.steps_[env] = 0;
      self.Begin(env);
    }
    for (std::size_t env = 0; env < count; ++env) self.Observe(env, io.observation);
  }

  template <typename T>
  const T* actions(std::size_t field = 0) const {
    return reinterpret_cast<const T*>(buffers()->action.At(field));
  }

  Rng rng_;
  Batch state_;
  std::int32_t* const steps_;  // of each env's episode

 private:
  Selection ended_;
  const std::int32_t max_episode_steps_;
};

}  // namespace hucc
