#pragma once

#include "actors/step_log.h"
#include "actors/writer.h"

namespace hucc {

// Cuts episodes into blocks of `length` steps (Ye et al., 2021). A full block waits for the first
// `gap` steps of its successor, so a boundary costs no target its rewards or its bootstrap. Then it
// joins a pool, which goes to the replay when it has `pool` blocks.
//
// Each step of a block is an item. Its window is the next gap + 1 observations, and its fields are
//   "steps"       how many of the next `gap` steps are real; the observation after them is real
//                 too, unless it is "terminated", and the rest of the window is padding;
//   "reward"      and any fields of the decision, [gap, ...], zero in the padding.
// Its priority is the decision's "priority", if it has one.
class BlockWriter : public Writer {
 public:
  struct Options {
    std::size_t length, gap, pool;
  };

  BlockWriter(std::shared_ptr<Replay> replay, Options options);

  void Attach(const Experience& experience) override;
  bool needs_final_decision() const override { return false; }
  bool AwaitRoom(Seconds timeout) override { return replay_->pacer().AwaitInsert(timeout); }
  void RecordDecision() override;
  void RecordOutcome() override;
  // A block is much to lose, so each episode is ended at its last observation, as by a time limit,
  // and the pool is flushed.
  void Clear() override;
  void ListState(StateViews& state) override;

 private:
  // The env's ids must reach one past its steps.
  void EndEpisode(std::size_t env, bool terminated);
  void CloseBlock(std::size_t env, bool terminated);
  void Flush();

  const std::shared_ptr<Replay> replay_;
  const Options options_;
  const std::size_t room_;  // rows that an env has in `pending_`

  std::optional<StepLog> log_;
  std::span<const float> rewards_;
  std::span<const Ending> endings_;
  std::vector<const std::byte*> observation_, final_observation_, decision_;
  const float* priorities_ = nullptr;
  std::vector<std::int64_t> new_ids_;

  // Each env's steps since its block began: an id, a priority, the reward, and the decision.
  std::optional<Batch> pending_;
  std::int64_t* ids_ = nullptr;
  std::vector<std::uint32_t> filled_;

  std::optional<Batch> pool_;  // a window, a priority, and the item's fields
  std::uint32_t pooled_blocks_ = 0, pooled_items_ = 0;
};

}  // namespace hucc
