#include "actors/sequence_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/squash.h"

namespace hucc {
namespace {

// Moves rows [first + by, first + count) to `first`, and zeroes those that they leave.
void ShiftRows(Batch& batch, std::size_t first, std::size_t count, std::size_t by) {
  for (std::size_t f = 0; f < batch.spec().size(); ++f) {
    const std::size_t bytes = batch.row_bytes(f);
    std::memmove(batch.At(f, first), batch.At(f, first + by), (count - by) * bytes);
    std::memset(batch.At(f, first + count - by), 0, by * bytes);
  }
}

Spec OwnFields(std::size_t window) {
  return {FieldOf<bool>("burns_in"), FieldOf<std::int64_t>("steps"), FieldOf<bool>("terminated"),
          FieldOf<float>("reward", {window})};
}

}  // namespace

SequenceWriter::SequenceWriter(std::shared_ptr<Replay> replay, Options options)
    : replay_(std::move(replay)),
      options_(options),
      window_(options.burn_in + options.length + options.n),
      starts_((window_ - 1) / std::max<std::size_t>(options.length, 1) + 1) {
  Require(std::min(options.length, options.n) >= 1 &&
              std::max(options.length, options.n) <= 100'000 && options.burn_in <= options.length,
          "length and n must be from 1 to 100,000, and the burn-in no more than the length");
  Require(replay_->options().window == window_, "the replay's window must be burn_in + length + n");
  for (std::size_t k = 0; k <= options.n; ++k)
    discounts_.push_back(static_cast<float>(std::pow(options.gamma, k)));
}

std::vector<const std::byte*> SequenceWriter::Columns(const Spec& fields,
                                                      const Batch& batch) const {
  return Select(options_.split ? WithAxis(options_.split, fields) : fields, {&batch});
}

void SequenceWriter::Attach(const Experience& experience) {
  Require(!log_, "a writer serves one actor");
  const Replay::Options& replay = replay_->options();
  lanes_per_env_ = std::max<std::size_t>(options_.split, 1);
  lanes_ = CheckedProduct(experience.observation.rows(), lanes_per_env_);
  rewards_ = experience.rewards;
  endings_ = experience.endings;
  observation_ = Columns(replay.step_fields, experience.observation);
  final_observation_ = Columns(replay.step_fields, experience.final_observation);

  Spec decided, carried, expected = OwnFields(window_);
  for (Field field : replay.item_fields) {
    if (Find(expected, field.name)) continue;
    const bool is_carried = Find(experience.state.spec(), field.name).has_value();
    if (!is_carried && !field.shape.empty()) field.shape.erase(field.shape.begin());
    (is_carried ? carried : decided).push_back(field);
  }
  Require(replay.item_fields == Join(Join(expected, WithAxis(window_, decided)), carried),
          "a sequence's fields are the writer's own, then the decision's, then the state's");
  decision_ = Columns(decided, experience.decision);
  state_ = Columns(carried, experience.state);

  const Spec& outputs = experience.decision.spec();
  if (const auto value = Find(outputs, "value"); value && replay.alpha > 0) {
    const std::vector<std::size_t>& shape = outputs[*value].shape;
    values_per_lane_ = outputs[*value].elements() / lanes_per_env_;
    values_ = experience.decision.Column<float>("value", shape);
    action_values_ = experience.decision.Column<float>("action_value", shape);
    final_values_ = experience.final_decision.Column<float>("value", shape);
  }

  const std::size_t rows = CheckedProduct(lanes_, window_);
  decisions_.emplace(decided, rows);
  notes_.emplace(Spec{FieldOf<std::int64_t>("id"), FieldOf<float>("reward"),
                      FieldOf<float>("value"), FieldOf<float>("action_value")},
                 rows);
  ids_ = notes_->Column<std::int64_t>("id");
  step_rewards_ = notes_->Column<float>("reward");
  step_values_ = notes_->Column<float>("value");
  step_action_values_ = notes_->Column<float>("action_value");
  states_.emplace(carried, lanes_ * starts_);
  filled_.resize(lanes_);
  burns_in_.resize(lanes_);
  new_ids_.resize(lanes_);
  log_.emplace(replay_, lanes_);
}

float SequenceWriter::Total(const float* values, std::size_t lane) const {
  if (!values) return 0;
  return std::accumulate(values + lane * values_per_lane_, values + (lane + 1) * values_per_lane_,
                         0.f);
}

void SequenceWriter::RecordDecision() {
  log_->StoreAll(observation_, new_ids_.data());
  for (std::size_t lane = 0; lane < lanes_; ++lane) {
    const std::size_t first = lane * window_;
    std::uint32_t& filled = filled_[lane];
    if (filled == 0) {
      ShiftRows(*decisions_, first, window_, window_);
      ShiftRows(*notes_, first, window_, window_);
      std::fill_n(ids_ + first, options_.burn_in, new_ids_[lane]);
      states_->Write(lane * starts_, state_, lane, 1);
      filled = static_cast<std::uint32_t>(options_.burn_in);
      burns_in_[lane] = false;
    }
    if (filled % options_.length == 0)
      states_->Write(lane * starts_ + filled / options_.length, state_, lane, 1);
    // Before this step's decision is noted, as the item has none of it but the value.
    ids_[first + filled] = new_ids_[lane];
    step_values_[first + filled] = Total(values_, lane);
    if (filled + 1 == window_) {
      Emit(lane, filled - options_.burn_in, false);
      Slide(lane);
    }
    decisions_->Write(first + filled, decision_, lane, 1);
    step_action_values_[first + filled++] = Total(action_values_, lane);
  }
}

void SequenceWriter::RecordOutcome() {
  for (std::size_t lane = 0; lane < lanes_; ++lane) {
    const std::size_t env = lane / lanes_per_env_, end = lane * window_ + filled_[lane];
    step_rewards_[end - 1] = rewards_[env];
    const Ending ending = endings_[env];
    if (ending == Ending::kNone) continue;
    const bool bootstraps = ending == Ending::kTruncated;
    ids_[end] = bootstraps ? log_->Store(final_observation_, lane) : ids_[end - 1];
    step_values_[end] = bootstraps ? Total(final_values_, lane) : 0;
    while (ending != Ending::kVoid) {
      const std::size_t steps = filled_[lane] - options_.burn_in;
      Emit(lane, steps, !bootstraps);
      if (steps <= options_.length) break;
      Slide(lane);
    }
    filled_[lane] = 0;
  }
}

void SequenceWriter::Emit(std::size_t lane, std::size_t steps, bool terminated) {
  const std::size_t first = lane * window_, last = first + options_.burn_in + steps;
  std::fill(ids_ + last + 1, ids_ + first + window_, ids_[last]);
  const bool burns_in = burns_in_[lane] && options_.burn_in > 0;
  const auto count = static_cast<std::int64_t>(steps);
  std::vector fields{AsBytes(&burns_in), AsBytes(&count), AsBytes(&terminated),
                     AsBytes(step_rewards_ + first)};
  for (std::size_t f = 0; f < decision_.size(); ++f) fields.push_back(decisions_->At(f, first));
  for (std::size_t f = 0; f < state_.size(); ++f) fields.push_back(states_->At(f, lane * starts_));
  const float priority = values_ ? Priority(first + options_.burn_in, steps, terminated) : 0;
  replay_->Add(fields, ids_ + first, values_ ? &priority : nullptr, 1);
}

float SequenceWriter::Priority(std::size_t first, std::size_t steps, bool terminated) const {
  const std::size_t trained = std::min(steps, options_.length);
  double largest = 0, total = 0;
  for (std::size_t t = 0; t < trained; ++t) {
    const std::size_t ahead = std::min(options_.n, steps - t);
    double target = terminated && t + ahead == steps ? 0 : step_values_[first + t + ahead];
    target = discounts_[ahead] * (options_.rescaled ? Unsquash(target) : target);
    for (std::size_t k = 0; k < ahead; ++k) target += discounts_[k] * step_rewards_[first + t + k];
    const double error =
        std::abs((options_.rescaled ? Squash(target) : target) - step_action_values_[first + t]);
    largest = std::max(largest, error);
    total += error;
  }
  const double mean = total / static_cast<double>(trained);
  return static_cast<float>(mean + options_.max_share * (largest - mean)) + kLeastPriority;
}

void SequenceWriter::Slide(std::size_t lane) {
  ShiftRows(*decisions_, lane * window_, window_, options_.length);
  ShiftRows(*notes_, lane * window_, window_, options_.length);
  ShiftRows(*states_, lane * starts_, starts_, 1);
  filled_[lane] -= static_cast<std::uint32_t>(options_.length);
  burns_in_[lane] = true;
}

void SequenceWriter::Clear() {
  std::ranges::fill(filled_, 0);
  log_->Clear();
}

void SequenceWriter::ListState(StateViews& state) {
  log_->ListState(state);
  state.AddBatch("writer.decisions.", *decisions_);
  state.AddBatch("writer.notes.", *notes_);
  state.AddBatch("writer.states.", *states_);
  state.Add("writer.filled", std::span(filled_));
  state.Add("writer.burns_in", std::span(burns_in_));
}

}  // namespace hucc
