#include "actors/sequence_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/rescale.h"

namespace hucc {
namespace {

// Moves the rows [first + by, first + count) to start at `first`, and zeroes the vacated rows.
void ShiftRows(Batch& batch, std::size_t first, std::size_t count, std::size_t by) {
  for (std::size_t f = 0; f < batch.spec().size(); ++f) {
    const std::size_t bytes = batch.row_bytes(f);
    std::memmove(batch.At(f, first), batch.At(f, first + by), (count - by) * bytes);
    std::memset(batch.At(f, first + count - by), 0, by * bytes);
  }
}

Spec WriterFields(std::size_t window) {
  return {FieldOf<bool>("burns_in"), FieldOf<std::int64_t>("steps"), FieldOf<bool>("terminated"),
          FieldOf<float>("reward", {window})};
}

}  // namespace

SequenceWriter::SequenceWriter(std::shared_ptr<Replay> replay, Options options)
    : replay_(std::move(replay)),
      options_(options),
      window_(options.burn_in + options.length + options.n),
      starts_per_window_((window_ - 1) / std::max<std::size_t>(options.length, 1) + 1) {
  Require(std::min(options.length, options.n) >= 1 &&
              std::max(options.length, options.n) <= 100'000 && options.burn_in <= options.length,
          "length and n must be from 1 to 100,000, and burn_in must not exceed length");
  Require(replay_->options().window == window_, "the replay's window must be burn_in + length + n");
  for (std::size_t k = 0; k <= options.n; ++k)
    discounts_.push_back(static_cast<float>(std::pow(options.gamma, k)));
}

std::vector<const std::byte*> SequenceWriter::Columns(const Spec& fields,
                                                      const Batch& batch) const {
  return Select(options_.split ? WithAxis(options_.split, fields) : fields, {&batch});
}

void SequenceWriter::Attach(const Experience& experience) {
  Require(!log_, "this writer is already attached to an actor");
  const Replay::Options& replay = replay_->options();
  streams_per_env_ = std::max<std::size_t>(options_.split, 1);
  streams_ = CheckedProduct(experience.observation.rows(), streams_per_env_);
  rewards_ = experience.rewards;
  endings_ = experience.endings;
  observation_ = Columns(replay.step_fields, experience.observation);
  final_observation_ = Columns(replay.step_fields, experience.final_observation);

  Spec output_fields, carried, expected = WriterFields(window_);
  for (Field field : replay.item_fields) {
    if (Find(expected, field.name)) continue;
    const bool is_carried = Find(experience.state.spec(), field.name).has_value();
    if (!is_carried && !field.shape.empty()) field.shape.erase(field.shape.begin());
    (is_carried ? carried : output_fields).push_back(field);
  }
  Require(replay.item_fields == Join(Join(expected, WithAxis(window_, output_fields)), carried),
          "the replay's item fields must be burns_in, steps, terminated and reward, followed by "
          "policy outputs and then state fields");
  policy_output_ = Columns(output_fields, experience.policy_output);
  state_ = Columns(carried, experience.state);

  const Spec& outputs = experience.policy_output.spec();
  if (const auto value = Find(outputs, "value"); value && replay.alpha > 0) {
    const std::vector<std::size_t>& shape = outputs[*value].shape;
    values_per_stream_ = outputs[*value].elements() / streams_per_env_;
    values_ = experience.policy_output.Column<float>("value", shape);
    action_values_ = experience.policy_output.Column<float>("action_value", shape);
    final_values_ = experience.final_policy_output.Column<float>("value", shape);
  }

  const std::size_t rows = CheckedProduct(streams_, window_);
  window_outputs_.emplace(output_fields, rows);
  step_scalars_.emplace(Spec{FieldOf<std::int64_t>("id"), FieldOf<float>("reward"),
                             FieldOf<float>("value"), FieldOf<float>("action_value")},
                        rows);
  ids_ = step_scalars_->Column<std::int64_t>("id");
  step_rewards_ = step_scalars_->Column<float>("reward");
  step_values_ = step_scalars_->Column<float>("value");
  step_action_values_ = step_scalars_->Column<float>("action_value");
  states_.emplace(carried, streams_ * starts_per_window_);
  filled_.resize(streams_);
  burns_in_.resize(streams_);
  new_ids_.resize(streams_);
  log_.emplace(replay_, streams_);
}

float SequenceWriter::SumValues(const float* values, std::size_t stream) const {
  if (!values) return 0;
  return std::accumulate(values + stream * values_per_stream_,
                         values + (stream + 1) * values_per_stream_, 0.f);
}

void SequenceWriter::RecordPolicyOutput() {
  log_->StoreAll(observation_, new_ids_.data());
  for (std::size_t stream = 0; stream < streams_; ++stream) {
    const std::size_t first = stream * window_;
    std::uint32_t& filled = filled_[stream];
    if (filled == 0) {
      ShiftRows(*window_outputs_, first, window_, window_);
      ShiftRows(*step_scalars_, first, window_, window_);
      std::fill_n(ids_ + first, options_.burn_in, new_ids_[stream]);
      states_->Write(stream * starts_per_window_, state_, stream, 1);
      filled = static_cast<std::uint32_t>(options_.burn_in);
      burns_in_[stream] = false;
    }
    if (filled % options_.length == 0)
      states_->Write(stream * starts_per_window_ + filled / options_.length, state_, stream, 1);
    // An item that ends here needs only this step's observation and value, so it is emitted before
    // the rest of the policy output is recorded.
    ids_[first + filled] = new_ids_[stream];
    step_values_[first + filled] = SumValues(values_, stream);
    if (filled + 1 == window_) {
      Emit(stream, filled - options_.burn_in, false);
      SlideWindow(stream);
    }
    window_outputs_->Write(first + filled, policy_output_, stream, 1);
    step_action_values_[first + filled++] = SumValues(action_values_, stream);
  }
}

void SequenceWriter::RecordOutcome() {
  for (std::size_t stream = 0; stream < streams_; ++stream) {
    const std::size_t env = stream / streams_per_env_, end = stream * window_ + filled_[stream];
    step_rewards_[end - 1] = rewards_[env];
    const Ending ending = endings_[env];
    if (ending == Ending::kNone) continue;
    const bool bootstraps = ending == Ending::kTruncated;
    ids_[end] = bootstraps ? log_->Store(final_observation_, stream) : ids_[end - 1];
    step_values_[end] = bootstraps ? SumValues(final_values_, stream) : 0;
    while (ending != Ending::kResetOnly) {
      const std::size_t steps = filled_[stream] - options_.burn_in;
      Emit(stream, steps, !bootstraps);
      if (steps <= options_.length) break;
      SlideWindow(stream);
    }
    filled_[stream] = 0;
  }
}

void SequenceWriter::Emit(std::size_t stream, std::size_t steps, bool terminated) {
  const std::size_t first = stream * window_, last = first + options_.burn_in + steps;
  std::fill(ids_ + last + 1, ids_ + first + window_, ids_[last]);
  const bool burns_in = burns_in_[stream] && options_.burn_in > 0;
  const auto count = static_cast<std::int64_t>(steps);
  std::vector fields{AsBytes(&burns_in), AsBytes(&count), AsBytes(&terminated),
                     AsBytes(step_rewards_ + first)};
  for (std::size_t f = 0; f < policy_output_.size(); ++f)
    fields.push_back(window_outputs_->At(f, first));
  for (std::size_t f = 0; f < state_.size(); ++f)
    fields.push_back(states_->At(f, stream * starts_per_window_));
  const float priority = values_ ? Priority(first + options_.burn_in, steps, terminated) : 0;
  replay_->Add(fields, ids_ + first, values_ ? &priority : nullptr, 1);
}

float SequenceWriter::Priority(std::size_t first, std::size_t steps, bool terminated) const {
  const std::size_t trained = std::min(steps, options_.length);
  double largest = 0, total = 0;
  for (std::size_t t = 0; t < trained; ++t) {
    const std::size_t ahead = std::min(options_.n, steps - t);
    double target = terminated && t + ahead == steps ? 0 : step_values_[first + t + ahead];
    target = discounts_[ahead] * (options_.rescaled ? InverseRescale(target) : target);
    for (std::size_t k = 0; k < ahead; ++k) target += discounts_[k] * step_rewards_[first + t + k];
    const double error =
        std::abs((options_.rescaled ? Rescale(target) : target) - step_action_values_[first + t]);
    largest = std::max(largest, error);
    total += error;
  }
  const double mean = total / static_cast<double>(trained);
  return static_cast<float>(mean + options_.max_share * (largest - mean)) + kMinPriority;
}

void SequenceWriter::SlideWindow(std::size_t stream) {
  ShiftRows(*window_outputs_, stream * window_, window_, options_.length);
  ShiftRows(*step_scalars_, stream * window_, window_, options_.length);
  ShiftRows(*states_, stream * starts_per_window_, starts_per_window_, 1);
  filled_[stream] -= static_cast<std::uint32_t>(options_.length);
  burns_in_[stream] = true;
}

void SequenceWriter::Clear() {
  std::ranges::fill(filled_, 0);
  log_->Clear();
}

void SequenceWriter::ListState(StateViews& state) {
  log_->ListState(state);
  state.AddBatch("writer.decisions.", *window_outputs_);
  state.AddBatch("writer.notes.", *step_scalars_);
  state.AddBatch("writer.states.", *states_);
  state.Add("writer.filled", std::span(filled_));
  state.Add("writer.burns_in", std::span(burns_in_));
}

}  // namespace hucc
