#pragma once

#include "actors/step_log.h"
#include "actors/writer.h"

namespace hucc {

// Splits episodes into blocks of `length` steps, as in EfficientZero (Ye et al., 2021). A full
// block is held back until the next `gap` steps are known, so that targets near its end still have
// their rewards and bootstrap observation. The block then joins a pool, which is added to the
// replay once it has `pool` blocks.
//
// Each step of a block becomes one item. Its window is gap + 1 observations, starting with that
// step's own, and its fields are:
//   "steps"       The number of valid steps among the next `gap`. The observation after them is
//                 also valid unless "terminated" is true. The rest of the window is padding.
//   "terminated"  Whether the episode terminated at the last valid step.
//   "reward"      [gap], zero in the padding.
// Any other item field is a policy output, with shape [gap, ...] and zeros in the padding. If the
// policy outputs "priority", that is the item's priority.
class BlockWriter : public Writer {
 public:
  struct Options {
    std::size_t length, gap, pool;
  };

  // Throws std::invalid_argument if an option is out of range or the replay's window is not gap +
  // 1.
  BlockWriter(std::shared_ptr<Replay> replay, Options options);

  void Attach(const Experience& experience) override;
  bool needs_final_policy_output() const override { return false; }
  bool AwaitInsert(Seconds timeout) override {
    return replay_->rate_limiter().AwaitInsert(timeout);
  }
  void RecordPolicyOutput() override;
  void RecordOutcome() override;
  // Dropping unfinished blocks would lose many steps. Instead, this truncates each episode at its
  // last observation, as a time limit would, and flushes the pool.
  void Clear() override;
  void ListState(StateViews& state) override;

 private:
  // The env's entries in `ids_` must include the observation after its last step.
  void EndEpisode(std::size_t env, bool terminated);
  void CloseBlock(std::size_t env, bool terminated);
  void Flush();

  const std::shared_ptr<Replay> replay_;
  const Options options_;
  const std::size_t rows_per_env_;  // in `pending_`

  std::optional<StepLog> log_;
  std::span<const float> rewards_;
  std::span<const Ending> endings_;
  std::vector<const std::byte*> observation_, final_observation_, policy_output_;
  const float* priorities_ = nullptr;
  std::vector<std::int64_t> new_ids_;

  // Each env's steps since the start of its block: the step id, priority, reward and policy output.
  std::optional<Batch> pending_;
  std::int64_t* ids_ = nullptr;
  std::vector<std::uint32_t> filled_;

  std::optional<Batch> pool_;  // finished items: the window, priority and item fields
  std::uint32_t pooled_blocks_ = 0, pooled_items_ = 0;
};

}  // namespace hucc
