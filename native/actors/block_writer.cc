#include "actors/block_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace hucc {
namespace {

// The indices of the leading fields of `pending_` and `pool_`.
enum Pending : std::size_t { kId, kFirstPriority, kReward, kPolicyOutput };
enum Pooled : std::size_t { kWindow, kPriority, kSteps, kTerminated, kRewards };

template <typename T>
T& Cell(const Batch& batch, std::size_t field, std::size_t row) {
  return *reinterpret_cast<T*>(batch.At(field, row));
}

}  // namespace

BlockWriter::BlockWriter(std::shared_ptr<Replay> replay, Options options)
    : replay_(std::move(replay)),
      options_(options),
      rows_per_env_(options.length + options.gap + 1) {
  Require(std::min({options.length, options.gap, options.pool}) >= 1 &&
              std::max({options.length, options.gap, options.pool}) <= 1 << 15,
          "length, gap and pool must each be from 1 to 32,768");
  Require(replay_->options().window == options.gap + 1, "the replay's window must be gap + 1");
}

void BlockWriter::Attach(const Experience& experience) {
  Require(!log_, "this writer is already attached to an actor");
  const Replay::Options& replay = replay_->options();
  const std::size_t envs = experience.observation.rows();
  rewards_ = experience.rewards;
  endings_ = experience.endings;
  observation_ = Select(replay.step_fields, {&experience.observation});
  final_observation_ = Select(replay.step_fields, {&experience.final_observation});

  const Spec writer_fields{FieldOf<std::int64_t>("steps"), FieldOf<bool>("terminated"),
                           FieldOf<float>("reward", {options_.gap})};
  Spec output_fields;
  for (Field field : replay.item_fields) {
    if (Find(writer_fields, field.name) || field.shape.empty()) continue;
    field.shape.erase(field.shape.begin());
    output_fields.push_back(field);
  }
  Require(
      replay.item_fields == Join(writer_fields, WithAxis(options_.gap, output_fields)),
      "the replay's item fields must be steps, terminated and reward, followed by policy outputs");
  policy_output_ = Select(output_fields, {&experience.policy_output});
  if (Find(experience.policy_output.spec(), "priority")) {
    priorities_ = experience.policy_output.Column<float>("priority");
  }

  const Field priority = FieldOf<float>("priority");
  pending_.emplace(
      Join({FieldOf<std::int64_t>("id"), priority, FieldOf<float>("reward")}, output_fields),
      CheckedProduct(envs, rows_per_env_));
  ids_ = pending_->Column<std::int64_t>("id");
  pool_.emplace(
      Join({FieldOf<std::int64_t>("window", {replay.window}), priority}, replay.item_fields),
      options_.pool * options_.length);
  filled_.resize(envs);
  new_ids_.resize(envs);
  log_.emplace(replay_, envs);
}

void BlockWriter::RecordPolicyOutput() {
  log_->StoreAll(observation_, new_ids_.data());
  for (std::size_t env = 0; env < filled_.size(); ++env) {
    ids_[env * rows_per_env_ + filled_[env]] = new_ids_[env];
    if (filled_[env] + 1 == rows_per_env_) CloseBlock(env, false);
    const std::size_t row = env * rows_per_env_ + filled_[env]++;
    if (priorities_) Cell<float>(*pending_, kFirstPriority, row) = priorities_[env] + kMinPriority;
    for (std::size_t f = 0; f < policy_output_.size(); ++f) {
      const std::size_t bytes = pending_->row_bytes(kPolicyOutput + f);
      std::memcpy(pending_->At(kPolicyOutput + f, row), policy_output_[f] + env * bytes, bytes);
    }
  }
}

void BlockWriter::RecordOutcome() {
  for (std::size_t env = 0; env < filled_.size(); ++env) {
    const std::size_t end = env * rows_per_env_ + filled_[env];
    Cell<float>(*pending_, kReward, end - 1) = rewards_[env];
    if (endings_[env] == Ending::kNone) continue;
    if (endings_[env] == Ending::kResetOnly) filled_[env] = 0;
    const bool bootstraps = endings_[env] == Ending::kTruncated;
    ids_[end] = bootstraps ? log_->Store(final_observation_, env) : ids_[end - 1];
    EndEpisode(env, !bootstraps);
  }
}

void BlockWriter::EndEpisode(std::size_t env, bool terminated) {
  while (filled_[env] > 0) CloseBlock(env, terminated);
}

// Moves the env's oldest block to the pool. `terminated` refers to the env's last pending step.
void BlockWriter::CloseBlock(std::size_t env, bool terminated) {
  const std::size_t first = env * rows_per_env_, filled = filled_[env], gap = options_.gap;
  const std::size_t count = std::min(filled, options_.length);
  for (std::size_t t = 0; t < count; ++t) {
    const std::size_t item = pooled_items_++, steps = std::min(gap, filled - t);
    std::int64_t* const window = &Cell<std::int64_t>(*pool_, kWindow, item);
    for (std::size_t k = 0; k <= gap; ++k) window[k] = ids_[first + t + std::min(k, steps)];
    Cell<float>(*pool_, kPriority, item) = Cell<float>(*pending_, kFirstPriority, first + t);
    Cell<std::int64_t>(*pool_, kSteps, item) = steps;
    Cell<bool>(*pool_, kTerminated, item) = terminated && t + steps == filled;
    for (std::size_t f = 0; f <= policy_output_.size(); ++f) {
      const std::size_t bytes = pending_->row_bytes(kReward + f);
      std::byte* const target = pool_->At(kRewards + f, item);
      std::memcpy(target, pending_->At(kReward + f, first + t), steps * bytes);
      std::memset(target + steps * bytes, 0, (gap - steps) * bytes);
    }
  }
  for (std::size_t f = 0; f < pending_->spec().size(); ++f) {
    std::memmove(pending_->At(f, first), pending_->At(f, first + count),
                 (filled + 1 - count) * pending_->row_bytes(f));
  }
  filled_[env] -= static_cast<std::uint32_t>(count);
  if (++pooled_blocks_ == options_.pool) Flush();
}

void BlockWriter::Flush() {
  replay_->Add(std::as_const(*pool_).columns().subspan(kSteps),
               &Cell<std::int64_t>(*pool_, kWindow, 0),
               priorities_ ? &Cell<float>(*pool_, kPriority, 0) : nullptr, pooled_items_);
  pooled_blocks_ = pooled_items_ = 0;
}

void BlockWriter::Clear() {
  for (std::size_t env = 0; env < filled_.size(); ++env) {
    filled_[env] -= filled_[env] > 0;
    EndEpisode(env, false);
  }
  if (pooled_blocks_ > 0) Flush();
  log_->Clear();
}

void BlockWriter::ListState(StateViews& state) {
  log_->ListState(state);
  state.AddBatch("writer.pending.", *pending_);
  state.Add("writer.filled", std::span(filled_));
  state.AddBatch("writer.pool.", *pool_);
  state.AddScalar("writer.pooled_blocks", pooled_blocks_);
  state.AddScalar("writer.pooled_items", pooled_items_);
}

}  // namespace hucc
