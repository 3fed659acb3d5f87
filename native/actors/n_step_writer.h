#pragma once

#include "actors/step_log.h"
#include "actors/writer.h"
#include "core/selection.h"

namespace hucc {

// Makes an item of every step t, with the window (observation t, observation t+k) and
//   "reward"    the sum of gamma^i * r[t+i] over i < k,
//   "discount"  gamma^k, or 0 if the episode terminated,
// where k is n, or less at an episode's end. A time limit bootstraps from the episode's true last
// observation. After termination the window repeats observation t, which the discount cancels.
// The replay's other item fields are copied, by name, from step t's decision or state.
//
// If the policy gives "value" and "action_value", an item's priority is its TD error by those.
// If it gives "boundary", no item reaches past a step at which that is true.
class NStepWriter : public Writer {
 public:
  NStepWriter(std::shared_ptr<Replay> replay, std::size_t n, double gamma);

  void Attach(const Experience& experience) override;
  bool needs_final_decision() const override { return values_ != nullptr; }
  bool AwaitRoom(Seconds timeout) override { return replay_->pacer().AwaitInsert(timeout); }
  void RecordDecision() override;
  void RecordOutcome() override;
  void Clear() override;
  void ListState(StateViews& state) override;

 private:
  // The row of `pending_` for env 0, `age` steps ago.
  std::size_t RowAt(std::size_t age) const { return (clock_ + n_ + 1 - age) % (n_ + 1) * envs_; }
  void Emit(std::size_t row, std::int64_t next_step, float discount, float next_value);
  // Ends all of an env's waiting items at a step `ahead` of the current one.
  void EmitWaiting(std::size_t env, std::size_t ahead, std::optional<std::int64_t> next_step,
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

  // The last n+1 steps of every env, in a ring by time.
  std::optional<Batch> pending_;  // the copied fields
  std::vector<float> returns_;
  std::vector<std::int64_t> step_ids_;
  const float* action_values_ = nullptr;
  std::vector<std::uint32_t> waiting_;  // for each env, how many of those are not yet items
  std::uint64_t clock_ = 0;

  Selection chosen_;

  // Items finished in this step.
  std::optional<Batch> items_;
  std::size_t finished_ = 0;
  std::vector<std::size_t> rows_;
  std::vector<std::int64_t> windows_;
  std::vector<float> priorities_;
  float *item_rewards_ = nullptr, *item_discounts_ = nullptr;
};

}  // namespace hucc
