#pragma once

#include "core/state.h"
#include "core/worker.h"

namespace hucc {

// The minimum priority, so that items with zero error are still sampled.
constexpr float kMinPriority = 1e-6f;

// Whether and how a step ended its episode, from the learner's point of view.
enum class Ending : std::uint8_t {
  kNone,
  kTerminated,
  kTruncated,  // a time limit was reached, so targets bootstrap from the final observation
  kResetOnly,  // the step only reset the env and belongs to no episode, so writers drop it
};

// The actor's buffers that a writer reads. Each has one row per env.
struct Experience {
  const Batch& observation;
  const Batch& state;  // the state that the policy received in this step
  const Batch& policy_output;
  std::span<const float> rewards;
  std::span<const Ending> endings;
  // The episode's last observation and the policy's output for it. Valid only in truncated rows.
  const Batch& final_observation;
  const Batch& final_policy_output;
};

// Turns an actor's steps into replay items. No item spans two episodes.
// Threads: a writer belongs to one actor, and is used from that actor's thread or while it is
// paused.
class Writer {
 public:
  virtual ~Writer() = default;

  // The actor calls this once, with buffers that outlive the writer. Throws std::invalid_argument
  // if the writer is already attached, or if the buffers lack a field that it needs.
  virtual void Attach(const Experience& experience) = 0;
  // Returns whether the actor must fill `final_policy_output` when an episode is truncated.
  virtual bool needs_final_policy_output() const = 0;

  // Waits up to `timeout` until the replay accepts more items, and returns whether it does.
  virtual bool AwaitInsert(Seconds timeout) = 0;
  // Called after the policy has chosen actions, and before the envs step.
  virtual void RecordPolicyOutput() = 0;
  // Called after the envs have stepped.
  virtual void RecordOutcome() = 0;

  // Called before all envs start new episodes. The writer may drop steps that are not yet part of
  // an item.
  virtual void Clear() = 0;
  // Lists the writer's state for checkpoints.
  virtual void ListState(StateViews& state) = 0;
};

}  // namespace hucc
