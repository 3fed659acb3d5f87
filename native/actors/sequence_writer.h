#pragma once

#include "actors/step_log.h"
#include "actors/writer.h"

namespace hucc {

// Splits episodes into overlapping sequences, as in R2D2 (Kapturowski et al., 2019). An item's
// window has `burn_in` steps, then `length` steps to train on, then `n` steps for the n-step
// targets. The next item's training steps start where this item's end. An item's fields are:
//   "burns_in"    False for the first item of an episode, whose burn-in steps are padding.
//   "steps"       The number of valid steps after the burn-in. The observation after them is also
//                 valid unless "terminated" is true. The rest of the window is padding.
//   "terminated"  Whether the episode terminated at the last valid step.
//   "reward"      [window], zero in the padding.
// These may be followed by policy outputs, with shape [window, ...] and zeros in the padding, and
// then by fields of the policy's state, as it was before the window's first valid step.
//
// An item's priority is a weighted average of its largest and its mean absolute n-step TD error.
// The errors use the policy's "value" and "action_value", each summed if a row has several
// elements.
class SequenceWriter : public Writer {
 public:
  struct Options {
    std::size_t burn_in, length, n;
    double gamma;
    float max_share;  // the weight of the largest TD error in a priority
    bool rescaled;    // whether values are rescaled as in core/rescale.h
    // If nonzero, every field has a leading axis of this many players, and each player gets
    // separate items.
    std::size_t split = 0;
  };

  // Throws std::invalid_argument if an option is out of range or the replay's window is not burn_in
  // + length + n.
  SequenceWriter(std::shared_ptr<Replay> replay, Options options);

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
  std::vector<const std::byte*> Columns(const Spec& fields, const Batch& batch) const;
  float SumValues(const float* values, std::size_t stream) const;
  void Emit(std::size_t stream, std::size_t steps, bool terminated);
  float Priority(std::size_t first, std::size_t steps, bool terminated) const;
  void SlideWindow(std::size_t stream);

  const std::shared_ptr<Replay> replay_;
  const Options options_;
  const std::size_t window_;
  const std::size_t starts_per_window_;  // how many items can start within one window
  std::vector<float> discounts_;         // gamma^k

  // A stream is a source of sequences: an env, or one of its players if `split` is nonzero.
  std::size_t streams_ = 0, streams_per_env_ = 1, values_per_stream_ = 1;
  std::optional<StepLog> log_;
  std::span<const float> rewards_;
  std::span<const Ending> endings_;
  std::vector<const std::byte*> observation_, final_observation_, policy_output_, state_;
  const float *values_ = nullptr, *action_values_ = nullptr, *final_values_ = nullptr;

  // Each stream's current window, of which the first `filled_` steps have been recorded. Both
  // batches have streams * window rows, and the next four pointers are the columns of
  // `step_scalars_`.
  std::optional<Batch> window_outputs_, step_scalars_;
  std::int64_t* ids_ = nullptr;
  float *step_rewards_ = nullptr, *step_values_ = nullptr, *step_action_values_ = nullptr;
  std::optional<Batch> states_;        // [streams * starts_per_window]
  std::vector<std::uint32_t> filled_;  // 0 between episodes
  std::vector<std::uint8_t> burns_in_;

  std::vector<std::int64_t> new_ids_;
};

}  // namespace hucc
