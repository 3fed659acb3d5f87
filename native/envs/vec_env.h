#pragma once

#include "core/state.h"

namespace hucc {

// Steps a batch of envs in place. An env whose episode ends is reset within the same step: its
// last observation goes to `final_observation`, and `observation` starts the next episode.
// Threads: one at a time.
class VecEnv {
 public:
  struct Buffers {
    Batch action;             // the caller's to fill before Step
    Batch observation;        // valid until the next Step
    Batch final_observation;  // valid in the rows that ended
    Batch outcome;            // "reward", "terminated" and "truncated"
  };

  VecEnv(const Spec& observation, const Field& action, std::size_t size)
      : buffers_(std::make_shared<Buffers>(Buffers{
            Batch({action}, size), Batch(observation, size), Batch(observation, size),
            Batch(
                {FieldOf<float>("reward"), FieldOf<bool>("terminated"), FieldOf<bool>("truncated")},
                size)})) {
    Require(size > 0, "a vector env needs at least one env");
  }
  virtual ~VecEnv() = default;

  std::size_t size() const { return buffers_->action.rows(); }
  const std::shared_ptr<Buffers>& buffers() const { return buffers_; }
  float* reward() const { return reinterpret_cast<float*>(buffers_->outcome.At(0)); }
  bool* terminated() const { return reinterpret_cast<bool*>(buffers_->outcome.At(1)); }
  bool* truncated() const { return reinterpret_cast<bool*>(buffers_->outcome.At(2)); }

  virtual void Reset(std::uint64_t seed) = 0;
  virtual void Step() = 0;
  // Lists the state besides the buffers. False if there is state that cannot be listed.
  virtual bool ListState(StateViews&) { return false; }

 private:
  const std::shared_ptr<Buffers> buffers_;
};

}  // namespace hucc
