#pragma once

#include "core/state.h"
#include "core/worker.h"

namespace hucc {

// Keeps an item with no error in reach of the learner.
constexpr float kLeastPriority = 1e-6f;

// How a step ended, as the learner should see it.
enum class Ending : std::uint8_t {
  kNone,
  kTerminated,
  kTruncated,  // by a time limit, so it bootstraps from the final observation
  kVoid,       // it was no step of any episode: drop it
};

// An actor's buffers, a row an env, as its writer sees them.
struct Experience {
  const Batch& observation;
  const Batch& state;     // what the policy carried into this step
  const Batch& decision;  // the policy's outputs
  std::span<const float> rewards;
  std::span<const Ending> endings;
  // In the rows that were truncated: the last observation, and the policy's outputs for it.
  const Batch& final_observation;
  const Batch& final_decision;
};

// Turns an actor's steps into replay items. No item crosses a reset.
// Threads: its actor's.
class Writer {
 public:
  virtual ~Writer() = default;

  // Called once. The buffers outlive the writer.
  virtual void Attach(const Experience& experience) = 0;
  virtual bool needs_final_decision() const = 0;

  // Whether the replay wants more items, waiting up to `timeout` for that.
  virtual bool AwaitRoom(Seconds timeout) = 0;
  // The policy has acted on the envs' observations.
  virtual void RecordDecision() = 0;
  // The envs have taken those actions.
  virtual void RecordOutcome() = 0;

  // The envs will begin new episodes. Steps that are not yet part of an item may be dropped.
  virtual void Clear() = 0;
  virtual void ListState(StateViews& state) = 0;
};

}  // namespace hucc
