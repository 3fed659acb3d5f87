#pragma once

#include <condition_variable>
#include <mutex>

#include "actors/writer.h"

namespace hucc {

// Records a fixed number of steps from each env, and then makes its actor wait.
//
// `windows` has the observation's fields, and "state.NAME" for each field of the policy's state.
// Its rows are [2, steps, envs]: before each step, and after it. After a time limit that is the
// episode's true last observation. After termination it has no meaning.
//
// `items` has the rows [steps, envs]. It holds the chosen outputs of the policy, and:
//   "reward"
//   "terminated"  No value follows this step.
//   "truncated"   The next row belongs to another episode, but a value follows.
//   "valid"       False if the step only reset its env. Such a step is also "terminated".
//
// Threads: another thread may call Start, AwaitFull and the accessors at any time. It may use the
// two batches and call Close only while the rollout is full or closed, or the actor is paused.
class RolloutWriter : public Writer {
 public:
  RolloutWriter(std::size_t steps, Spec observation, Spec decision);

  // These throw std::invalid_argument until the writer is attached to an actor.
  const Batch& windows() const { return attached().windows; }
  const Batch& items() const { return attached().items; }
  std::size_t envs() const { return attached().experience.rewards.size(); }

  std::size_t steps() const { return steps_; }
  std::size_t filled() const;
  // Lets the actor fill the rest of the rollout.
  void Start();
  // Waits up to `timeout` until the rollout is full, and returns whether it is.
  bool AwaitFull(Seconds timeout);
  // Keeps only the first `filled` steps, and makes the actor wait for Start. Throws
  // std::invalid_argument if that is more than a rollout has.
  void Close(std::size_t filled);

  void Attach(const Experience& experience) override;
  bool needs_final_policy_output() const override { return false; }
  bool AwaitInsert(Seconds timeout) override;
  void RecordPolicyOutput() override;
  void RecordOutcome() override;
  // Marks the episodes in progress as truncated, so no step is lost.
  void Clear() override;
  // The rollout's owner saves its steps.
  void ListState(StateViews&) override {}

 private:
  struct Attached {
    Experience experience;
    Batch windows, items;
    std::vector<const std::byte*> before, after, final, decision;
  };

  const Attached& attached() const;
  // Returns one step's row in an outcome column of `items`.
  template <typename T>
  T* Outcome(std::size_t column, std::size_t step) const;

  const std::size_t steps_;
  const Spec observation_, decision_;
  std::optional<Attached> attached_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t filled_ = 0;
  bool is_open_ = false;
};

}  // namespace hucc
