#include "actors/n_step_writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hucc {

NStepWriter::NStepWriter(std::shared_ptr<Replay> replay, std::size_t n, double gamma)
    : replay_(std::move(replay)), n_(n) {
  Require(n >= 1 && n <= 10'000, "n must be from 1 to 10,000");
  Require(replay_->options().window == 2, "the replay's window must be 2 for n-step items");
  for (std::size_t k = 0; k <= n; ++k) discounts_.push_back(static_cast<float>(std::pow(gamma, k)));
}

void NStepWriter::Attach(const Experience& experience) {
  Require(!log_, "this writer is already attached to an actor");
  const Replay::Options& options = replay_->options();
  envs_ = experience.observation.rows();
  rewards_ = experience.rewards;
  endings_ = experience.endings;
  observation_ = Select(options.step_fields, {&experience.observation});
  final_observation_ = Select(options.step_fields, {&experience.final_observation});

  Spec copied = options.item_fields;
  std::erase_if(copied, [](const Field& f) { return f.name == "reward" || f.name == "discount"; });
  const Spec& output_fields = experience.policy_output.spec();
  if (Find(output_fields, "boundary"))
    boundaries_ = experience.policy_output.Column<bool>("boundary");
  const bool prioritizes =
      options.alpha > 0 && Find(output_fields, "value") && Find(output_fields, "action_value");
  if (prioritizes && !Find(copied, "action_value"))
    copied.push_back(FieldOf<float>("action_value"));
  copied_ = Select(copied, {&experience.policy_output, &experience.state});

  const std::size_t rows = CheckedProduct(n_ + 1, envs_);
  pending_.emplace(copied, rows);
  returns_.resize(rows);
  step_ids_.resize(rows);
  pending_counts_.resize(envs_);
  if (prioritizes) {
    values_ = experience.policy_output.Column<float>("value");
    final_values_ = experience.final_policy_output.Column<float>("value");
    action_values_ = pending_->Column<float>("action_value");
  }

  items_.emplace(options.item_fields, rows);
  item_rewards_ = items_->Column<float>("reward");
  item_discounts_ = items_->Column<float>("discount");
  rows_.resize(rows);
  windows_.resize(2 * rows);
  priorities_.resize(rows);
  log_.emplace(replay_, envs_);
}

inline void NStepWriter::Emit(std::size_t row, std::int64_t next_step, float discount,
                              float next_value) {
  const std::size_t item = finished_++;
  rows_[item] = row;
  windows_[2 * item] = step_ids_[row];
  windows_[2 * item + 1] = next_step;
  item_rewards_[item] = returns_[row];
  item_discounts_[item] = discount;
  if (!values_) return;
  const float error = returns_[row] + discount * next_value - action_values_[row];
  priorities_[item] = std::abs(error) + kMinPriority;
}

void NStepWriter::EmitPending(std::size_t env, std::size_t ahead,
                              std::optional<std::int64_t> next_step, float next_value) {
  const std::size_t now = RowAt(0), rows = returns_.size();
  for (std::size_t k = std::exchange(pending_counts_[env], 0); k > 0; --k) {
    const std::size_t back = (k - ahead) * envs_;
    const std::size_t row = (now >= back ? now - back : now + rows - back) + env;
    Emit(row, next_step.value_or(step_ids_[row]), next_step ? discounts_[k] : 0, next_value);
  }
}

void NStepWriter::RecordPolicyOutput() {
  const std::size_t now = RowAt(0), oldest = RowAt(n_);
  log_->StoreAll(observation_, &step_ids_[now]);
  pending_->Write(now, copied_, 0, envs_);
  for (std::size_t env = 0; boundaries_ && env < envs_; ++env) {
    if (boundaries_[env]) EmitPending(env, 0, step_ids_[now + env], values_ ? values_[env] : 0);
  }
  std::fill_n(&returns_[now], envs_, 0.f);
  const std::size_t n = n_;
  for (std::size_t env :
       selection_.Where(envs_, [&](std::size_t env) { return pending_counts_[env] >= n; })) {
    Emit(oldest + env, step_ids_[now + env], discounts_[n], values_ ? values_[env] : 0);
  }
  for (std::uint32_t& count : pending_counts_) count += count < static_cast<std::uint32_t>(n);
}

void NStepWriter::RecordOutcome() {
  const float* reward = rewards_.data();
  for (std::size_t age = 0; age < n_; ++age) {
    float* returns = &returns_[RowAt(age)];
    const float discount = discounts_[age];
    for (std::size_t env = 0; env < envs_; ++env) returns[env] += discount * reward[env];
  }

  const auto has_ended = [&](std::size_t env) { return endings_[env] != Ending::kNone; };
  for (std::size_t env : selection_.Where(envs_, has_ended)) {
    if (endings_[env] == Ending::kTerminated) EmitPending(env, 1, std::nullopt, 0);
    if (endings_[env] == Ending::kTruncated) {
      EmitPending(env, 1, log_->Store(final_observation_, env), values_ ? final_values_[env] : 0);
    }
    pending_counts_[env] = 0;
  }
  Flush();
  ++clock_;
}

void NStepWriter::Flush() {
  const std::span<const std::size_t> rows(rows_.data(), std::exchange(finished_, 0));
  for (std::size_t f = 0; f < items_->spec().size(); ++f) {
    if (const auto source = Find(pending_->spec(), items_->spec()[f].name)) {
      Gather(items_->At(f), pending_->At(*source), items_->row_bytes(f), rows);
    }
  }
  replay_->Add(std::as_const(*items_).columns(), windows_.data(),
               values_ ? priorities_.data() : nullptr, rows.size());
}

void NStepWriter::Clear() {
  std::ranges::fill(pending_counts_, 0);
  finished_ = 0;
  log_->Clear();
}

void NStepWriter::ListState(StateViews& state) {
  log_->ListState(state);
  state.AddBatch("writer.pending.", *pending_);
  state.Add("writer.returns", std::span(returns_));
  state.Add("writer.step_ids", std::span(step_ids_));
  state.Add("writer.waiting", std::span(pending_counts_));
  state.AddScalar("writer.clock", clock_);
}

}  // namespace hucc
