#pragma once

#include "core/state.h"

namespace hucc {

// A batch of envs that step in place. When an episode ends, its env is reset within the same step:
// the last observation goes to `final_observation`, and `observation` is the first of the new
// episode.
//
// The outcome's fields "reward", "terminated" and "truncated" are the true values, which logs and
// evaluations use. It has three more fields, which most envs leave at zero:
//   "shaping"    Added to the reward for the learner only. It is a bonus, or the correction that
//                clips the reward.
//   "life_lost"  Ends the episode for the learner only, while the true episode continues.
//   "idle"       Marks a step that only reset the env, for envs that cannot reset within the same
//                step. The preceding observation and the action belong to no episode.
//
// The action's field is "action". An env may also take "greedy_action", which is the action that
// the policy would have chosen without exploration.
//
// Threads: use from one thread at a time.
class VecEnv {
 public:
  // Each batch has one row per env.
  struct Buffers {
    Batch action;             // the caller fills this before Step
    Batch observation;        // valid until the next Step
    Batch final_observation;  // valid in the rows that terminated or were truncated
    Batch outcome;
  };

  // `observation` and `action` describe a single env, and `size` is the number of envs. Throws
  // std::invalid_argument if `size` is 0.
  VecEnv(const Spec& observation, const Spec& action, std::size_t size)
      : VecEnv(std::make_shared<Buffers>(Buffers{
            Batch(action, size), Batch(observation, size), Batch(observation, size),
            Batch(
                {FieldOf<float>("reward"), FieldOf<bool>("terminated"), FieldOf<bool>("truncated"),
                 FieldOf<float>("shaping"), FieldOf<bool>("life_lost"), FieldOf<bool>("idle")},
                size)})) {
    Require(size > 0, "a vector env needs at least one env");
  }
  virtual ~VecEnv() = default;

  std::size_t size() const { return buffers_->action.rows(); }
  const std::shared_ptr<Buffers>& buffers() const { return buffers_; }
  float* reward() const { return Outcome<float>(0); }
  bool* terminated() const { return Outcome<bool>(1); }
  bool* truncated() const { return Outcome<bool>(2); }
  float* shaping() const { return Outcome<float>(3); }
  bool* life_lost() const { return Outcome<bool>(4); }
  bool* idle() const { return Outcome<bool>(5); }

  // Starts a new episode in every env, and writes `observation`.
  virtual void Reset(std::uint64_t seed) = 0;
  // Applies `action` to every env, and writes the other buffers.
  virtual void Step() = 0;
  // Lists the state that the env keeps in C++ for checkpoints, excluding the buffers.
  virtual void ListState(StateViews&) {}

 protected:
  // For wrappers, which modify the wrapped env's buffers in place.
  explicit VecEnv(std::shared_ptr<Buffers> buffers) : buffers_(std::move(buffers)) {}

 private:
  template <typename T>
  T* Outcome(std::size_t field) const {
    return reinterpret_cast<T*>(buffers_->outcome.At(field));
  }

  const std::shared_ptr<Buffers> buffers_;
};

// Returns the action fields of a team env, in which every player submits an action at each step.
inline Spec TeamActions(std::size_t players, bool takes_greedy) {
  Spec spec{FieldOf<std::int64_t>("action", {players})};
  if (takes_greedy) spec.push_back(FieldOf<std::int64_t>("greedy_action", {players}));
  return spec;
}

}  // namespace hucc
