#pragma once

#include "actors/step_log.h"
#include "actors/writer.h"

namespace hucc {

// Cuts episodes into overlapping items (Kapturowski et al., 2019). A window has `burn_in` steps,
// then `length` to train on, and `n` to look ahead; the next item trains on from where this one
// stops. An item's fields are
//   "burns_in"    false for an episode's first, whose steps of burn-in are padding;
//   "steps"       how many real steps follow the burn-in; the observation after them is real too,
//                 unless it is "terminated", and the rest of the window is padding;
//   "reward"      and any fields of the decision, [window, ...], zero in the padding;
//   any fields of the carried state, as it was before the first real step.
// Its priority mixes the largest and the mean n-step TD error, by the policy's "value" and
// "action_value", which are summed if a row has several.
class SequenceWriter : public Writer {
 public:
  struct Options {
    std::size_t burn_in, length, n;
    double gamma;
    float max_share;  // of the largest error in a priority
    bool rescaled;    // whether values are h(return), of Pohlen et al. (2018)
    std::size_t split =
        0;  // if not 0, fields have an axis of this many players, each with own items
  };

  SequenceWriter(std::shared_ptr<Replay> replay, Options options);

  void Attach(const Experience& experience) override;
  bool needs_final_decision() const override { return values_ != nullptr; }
  bool AwaitRoom(Seconds timeout) override { return replay_->pacer().AwaitInsert(timeout); }
  void RecordDecision() override;
  void RecordOutcome() override;
  void Clear() override;
  void ListState(StateViews& state) override;

 private:
  std::vector<const std::byte*> Columns(const Spec& fields, const Batch& batch) const;
  float Total(const float* values, std::size_t lane) const;
  void Emit(std::size_t lane, std::size_t steps, bool terminated);
  float Priority(std::size_t first, std::size_t steps, bool terminated) const;
  void Slide(std::size_t lane);

  const std::shared_ptr<Replay> replay_;
  const Options options_;
  const std::size_t window_, starts_;  // starts_: how many items' windows can begin within one
  std::vector<float> discounts_;       // gamma^k

  // A lane is an env, or one of its players.
  std::size_t lanes_ = 0, lanes_per_env_ = 1, values_per_lane_ = 1;
  std::optional<StepLog> log_;
  std::span<const float> rewards_;
  std::span<const Ending> endings_;
  std::vector<const std::byte*> observation_, final_observation_, decision_, state_;
  const float *values_ = nullptr, *action_values_ = nullptr, *final_values_ = nullptr;

  // Each lane's current window, of which the first `filled_` steps are known.
  std::optional<Batch> decisions_, notes_;  // [lanes * window]; notes: the next four columns
  std::int64_t* ids_ = nullptr;
  float *step_rewards_ = nullptr, *step_values_ = nullptr, *step_action_values_ = nullptr;
  std::optional<Batch> states_;        // [lanes * starts]
  std::vector<std::uint32_t> filled_;  // 0 between episodes
  std::vector<std::uint8_t> burns_in_;

  std::vector<std::int64_t> new_ids_;
};

}  // namespace hucc
