#pragma once

#include "core/state.h"

namespace hucc {

// Steps a batch of envs in place. An env whose episode ends is reset within the same step: its
// last observation goes to `final_observation`, and `observation` starts the next episode.
//
// The outcome is "reward", "terminated" and "truncated", which are what logs and evaluations count,
// and three fields that most envs leave at zero:
//   "shaping"    is added to the reward for the learner alone: a bonus, or what clipping takes off;
//   "life_lost"  ends the episode for the learner alone, at a step that doesn't end it for all;
//   "idle"       marks a step that only reset its env, for those that cannot do so in the same
//                step. The observation before it and the action are of no episode.
//
// The action is "action". An env may also take "greedy_action", the one that would have been chosen
// without exploration.
// Threads: one at a time.
class VecEnv {
 public:
  struct Buffers {
    Batch action;             // the caller's to fill before Step
    Batch observation;        // valid until the next Step
    Batch final_observation;  // valid in the rows that terminated or were truncated
    Batch outcome;
  };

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

  virtual void Reset(std::uint64_t seed) = 0;
  virtual void Step() = 0;
  // The state besides the buffers, if it is kept in C++.
  virtual void ListState(StateViews&) {}

 protected:
  // For an env that adds to another one in place.
  explicit VecEnv(std::shared_ptr<Buffers> buffers) : buffers_(std::move(buffers)) {}

 private:
  template <typename T>
  T* Outcome(std::size_t field) const {
    return reinterpret_cast<T*>(buffers_->outcome.At(field));
  }

  const std::shared_ptr<Buffers> buffers_;
};

// The action fields of an env in which each of a team's players chooses at every step.
inline Spec TeamActions(std::size_t players, bool takes_greedy) {
  Spec spec{FieldOf<std::int64_t>("action", {players})};
  if (takes_greedy) spec.push_back(FieldOf<std::int64_t>("greedy_action", {players}));
  return spec;
}

}  // namespace hucc
