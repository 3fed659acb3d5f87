#pragma once

#include "actors/step_log.h"
#include "actors/writer.h"
#include "core/selection.h"

namespace hucc {

// Writes an n-step transition for every step t. The item's window is (observation t, observation
// t+k), where k is n, or less at the end of an episode. Its fields are:
//   "reward"    The sum of gamma^i * r[t+i] over i < k.
//   "discount"  gamma^k, or 0 if the episode terminated.
// Any other item field is copied by name from the policy's output or state at step t.
//
// After a time limit, the item bootstraps from the episode's true last observation. After
// termination, the window repeats observation t, which has no effect because the discount is 0.
//
// If the policy outputs "value" and "action_value", the item's priority is the absolute TD error
// computed from them. If it outputs "boundary", no item extends past a step where that is true.
class NStepWriter : public Writer {
 public:
  // Throws std::invalid_argument if `n` is out of range or the replay's window is not 2.
  NStepWriter(std::shared_ptr<Replay> replay, std::size_t n, double gamma);

  void Attach(const Experience& experience) override;
  bool needs_final_policy_output() const override { return values_ != nullptr; }
  bool AwaitInsert(Seconds timeout) override {
    return replay_->rate_limiter().AwaitInsert(timeout);
  }
  void RecordPolicyOutput() override;
  void RecordOutcome() override;
  void Clear() override;
  void ListState(StateViews& state) override;

 private:
  // Returns the row of `pending_` that holds env 0's step from `age` steps ago.
  std::size_t RowAt(std::size_t age) const { return (clock_ + n_ + 1 - age) % (n_ + 1) * envs_; }
  void Emit(std::size_t row, std::int64_t next_step, float discount, float next_value);
  // Emits all of an env's pending items. They end `ahead` steps after the current step, at the
  // observation `next_step`, which is nullopt if the episode terminated.
  void EmitPending(std::size_t env, std::size_t ahead, std::optional<std::int64_t> next_step,
                   float next_value);
  void Flush();

  const std::shared_ptr<Replay> replay_;
  const std::size_t n_;
  std::vector<float> discounts_;  // gamma^k

  std::optional<StepLog> log_;
  std::span<const float> rewards_;
  std::span<const Ending> endings_;
  const bool* boundaries_ = nullptr;
  std::size_t envs_ = 0;
  std::vector<const std::byte*> observation_, final_observation_, copied_;
  const float *values_ = nullptr, *final_values_ = nullptr;

  // The last n + 1 steps of every env, in a ring buffer indexed by time.
  std::optional<Batch> pending_;  // the fields that are copied into items
  std::vector<float> returns_;
  std::vector<std::int64_t> step_ids_;
  const float* action_values_ = nullptr;
  std::vector<std::uint32_t> pending_counts_;  // per env, the steps that are not yet items
  std::uint64_t clock_ = 0;

  Selection selection_;

  // The items that were finished in the current step.
  std::optional<Batch> items_;
  std::size_t finished_ = 0;
  std::vector<std::size_t> rows_;
  std::vector<std::int64_t> windows_;
  std::vector<float> priorities_;
  float *item_rewards_ = nullptr, *item_discounts_ = nullptr;
};

}  // namespace hucc
