#include "actors/rollout_writer.h"

#include <algorithm>
#include <cstring>

namespace hucc {
namespace {

enum OutcomeColumn : std::size_t {
  kRewardColumn,
  kTerminatedColumn,
  kTruncatedColumn,
  kValidColumn
};

Spec OutcomeSpec() {
  return {FieldOf<float>("reward"), FieldOf<bool>("terminated"), FieldOf<bool>("truncated"),
          FieldOf<bool>("valid")};
}

}  // namespace

RolloutWriter::RolloutWriter(std::size_t steps, Spec observation, Spec decision)
    : steps_(steps), observation_(std::move(observation)), decision_(std::move(decision)) {
  Require(steps > 0, "a rollout must have at least one step");
}

void RolloutWriter::Attach(const Experience& experience) {
  Require(!attached_, "this writer is already attached to an actor");
  const std::size_t rows = CheckedProduct(steps_, experience.rewards.size());
  const Spec& state = experience.state.spec();
  auto before = Select(observation_, {&experience.observation}), after = before;
  for (std::size_t f = 0; f < state.size(); ++f) {
    before.push_back(experience.state.At(f));
    const Spec next = WithPrefix("next.", {state[f]});
    const bool changes = Find(experience.policy_output.spec(), next[0].name).has_value();
    after.push_back(changes ? Select(next, {&experience.policy_output})[0] : before.back());
  }
  attached_.emplace(Attached{
      experience, Batch(Join(observation_, WithPrefix("state.", state)), CheckedProduct(2, rows)),
      Batch(Join(decision_, OutcomeSpec()), rows), before, after,
      Select(observation_, {&experience.final_observation}),
      Select(decision_, {&experience.policy_output})});
}

const RolloutWriter::Attached& RolloutWriter::attached() const {
  Require(attached_.has_value(), "this writer is not attached to an actor");
  return *attached_;
}

template <typename T>
T* RolloutWriter::Outcome(std::size_t column, std::size_t step) const {
  return reinterpret_cast<T*>(items().At(decision_.size() + column, step * envs()));
}

std::size_t RolloutWriter::filled() const {
  const std::lock_guard lock(mutex_);
  return filled_;
}

void RolloutWriter::Start() {
  {
    const std::lock_guard lock(mutex_);
    is_open_ = true;
  }
  changed_.notify_all();
}

void RolloutWriter::Close(std::size_t filled) {
  Require(filled <= steps_, "a rollout does not have that many steps");
  const std::lock_guard lock(mutex_);
  filled_ = filled;
  is_open_ = false;
}

bool RolloutWriter::AwaitFull(Seconds timeout) {
  std::unique_lock lock(mutex_);
  const auto is_full = [this] { return filled_ == steps_; };
  return is_full() || (timeout > Seconds{0} && changed_.wait_for(lock, timeout, is_full));
}

bool RolloutWriter::AwaitInsert(Seconds timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [this] { return is_open_ && filled_ < steps_; });
}

void RolloutWriter::RecordPolicyOutput() {
  const std::size_t step = filled(), count = envs();
  Require(step < steps_, "the rollout is full");
  attached_->windows.Write(step * count, attached_->before, 0, count);
  for (std::size_t f = 0; f < decision_.size(); ++f) {
    std::memcpy(items().At(f, step * count), attached_->decision[f], count * items().row_bytes(f));
  }
}

void RolloutWriter::RecordOutcome() {
  const std::size_t step = filled(), count = envs(), later = (steps_ + step) * count;
  Require(step < steps_, "the rollout is full");
  const Experience& experience = attached_->experience;
  Batch& windows = attached_->windows;
  windows.Write(later, attached_->after, 0, count);
  std::ranges::copy(experience.rewards, Outcome<float>(kRewardColumn, step));
  bool* const terminated = Outcome<bool>(kTerminatedColumn, step);
  bool* const truncated = Outcome<bool>(kTruncatedColumn, step);
  bool* const valid = Outcome<bool>(kValidColumn, step);
  for (std::size_t env = 0; env < count; ++env) {
    const Ending ending = experience.endings[env];
    valid[env] = ending != Ending::kResetOnly;
    terminated[env] = ending == Ending::kTerminated || !valid[env];
    truncated[env] = ending == Ending::kTruncated;
    for (std::size_t f = 0; truncated[env] && f < observation_.size(); ++f) {
      const std::size_t bytes = windows.row_bytes(f);
      std::memcpy(windows.At(f, later + env), attached_->final[f] + env * bytes, bytes);
    }
  }
  std::unique_lock lock(mutex_);
  filled_ = step + 1;
  lock.unlock();
  if (step + 1 == steps_) changed_.notify_all();
}

void RolloutWriter::Clear() {
  const std::size_t step = filled();
  for (std::size_t env = 0; step > 0 && env < envs(); ++env) {
    Outcome<bool>(kTruncatedColumn, step - 1)[env] =
        !Outcome<bool>(kTerminatedColumn, step - 1)[env];
  }
}

}  // namespace hucc
