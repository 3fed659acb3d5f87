#include "actors/env_actor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace hucc {

EnvActor::EnvActor(std::shared_ptr<VecEnv> env, std::shared_ptr<Function> policy,
                   Batch initial_state, std::shared_ptr<Writer> writer,
                   std::shared_ptr<Progress> progress, bool shaped)
    : Actor(std::move(progress)),
      env_(std::move(env)),
      policy_(std::move(policy)),
      writer_(std::move(writer)),
      initial_state_(std::move(initial_state)),
      shaped_(shaped),
      state_(initial_state_.spec(), env_->size()),
      returns_(env_->size()),
      lengths_(env_->size()),
      rewards_(env_->size()),
      endings_(env_->size()),
      policy_output_(policy_->outputs(), env_->size()),
      final_policy_output_(policy_->outputs(), env_->size()),
      inputs_(Select(policy_->inputs(), {&env_->buffers()->observation, &state_})),
      final_inputs_(Select(policy_->inputs(), {&env_->buffers()->final_observation, &state_})),
      packed_inputs_(policy_->inputs(), env_->size()),
      packed_outputs_(policy_->outputs(), env_->size()) {
  Require(initial_state_.rows() == env_->size(), "the initial state needs a row for each env");
  for (Field field : env_->buffers()->action.spec()) {
    // If the policy has no "greedy_action" output, the env gets "action" in its place.
    if (!Find(policy_output_.spec(), field.name)) field.name = "action";
    actions_.push_back(policy_output_.At(IndexOf(policy_output_.spec(), field)));
  }
  const Spec next_state = WithPrefix("next.", state_.spec());
  for (std::size_t f = 0; f < next_state.size(); ++f) {
    if (!Find(policy_output_.spec(), next_state[f].name)) continue;
    state_updates_.emplace_back(IndexOf(policy_output_.spec(), next_state[f]), f);
  }
  const VecEnv::Buffers& io = *env_->buffers();
  writer_->Attach({io.observation, state_, policy_output_, rewards_, endings_, io.final_observation,
                   final_policy_output_});
}

void EnvActor::Step() {
  const std::size_t envs = env_->size();
  if (!begun_) ResetEnvs();

  BeginStage(Progress::kInference, "choosing actions");
  policy_->Call(inputs_, policy_output_.columns(), envs, rng_);
  BeginStage(Progress::kReplay, "writing to the replay");
  writer_->RecordPolicyOutput();

  BeginStage(Progress::kEnv, "stepping its envs");
  env_->buffers()->action.Write(0, actions_, 0, envs);
  env_->Step();
  ReadOutcome();
  const std::size_t steps = CountEpisodes();

  BeginStage(Progress::kInference, "choosing actions");
  CarryState();
  if (!truncated_envs_.empty() && writer_->needs_final_policy_output()) RunPolicyOnTruncatedEnvs();
  for (std::size_t env : ended_envs_) state_.Write(env, initial_state_.columns(), env, 1);

  BeginStage(Progress::kReplay, "writing to the replay");
  writer_->RecordOutcome();
  EndStep(steps);
}

void EnvActor::ResetEnvs() {
  BeginStage(Progress::kEnv, "resetting its envs");
  env_->Reset(rng_.Bits());
  state_.Write(0, initial_state_.columns(), 0, env_->size());
  std::ranges::fill(returns_, 0);
  std::ranges::fill(lengths_, 0);
  begun_ = 1;
}

void EnvActor::ReadOutcome() {
  const std::size_t envs = env_->size();
  const float *reward = env_->reward(), *shaping = env_->shaping();
  int not_finite = 0;
  for (std::size_t env = 0; env < envs; ++env) {
    rewards_[env] = reward[env] + (shaped_ ? shaping[env] : 0);
    not_finite |= !(std::abs(rewards_[env]) < INFINITY);
    returns_[env] += reward[env];
    ++lengths_[env];
  }
  Require(!not_finite, "an env gave a reward that is NaN or infinite");

  for (std::size_t env : ended_envs_) endings_[env] = Ending::kNone;
  ended_envs_.clear();
  truncated_envs_.clear();
  const bool *terminated = env_->terminated(), *truncated = env_->truncated();
  const bool *life_lost = env_->life_lost(), *idle = env_->idle();
  const auto is_flagged = [=](std::size_t env) -> bool {
    return terminated[env] | truncated[env] | life_lost[env] | idle[env];
  };
  for (std::size_t env : flagged_.Where(envs, is_flagged)) {
    if (life_lost[env] && !shaped_) continue;
    endings_[env] = idle[env]                           ? Ending::kResetOnly
                    : terminated[env] || life_lost[env] ? Ending::kTerminated
                                                        : Ending::kTruncated;
    ended_envs_.push_back(env);
    if (endings_[env] == Ending::kTruncated) truncated_envs_.push_back(env);
  }
}

std::size_t EnvActor::CountEpisodes() {
  std::size_t steps = env_->size();
  Progress::Episodes episodes;
  for (std::size_t env : ended_envs_) {
    if (endings_[env] == Ending::kResetOnly) {
      --steps;
      returns_[env] = 0;
      lengths_[env] = 0;
    } else if (env_->terminated()[env] || env_->truncated()[env]) {
      ++episodes.count;
      episodes.total_return += std::exchange(returns_[env], 0);
      episodes.total_length += std::exchange(lengths_[env], 0);
    }
  }
  if (episodes.count > 0) progress_->AddEpisodes(episodes);
  return steps;
}

void EnvActor::CarryState() {
  for (const auto& [from, to] : state_updates_) {
    std::memcpy(state_.At(to), policy_output_.At(from), state_.rows() * state_.row_bytes(to));
  }
}

void EnvActor::RunPolicyOnTruncatedEnvs() {
  for (std::size_t f = 0; f < final_inputs_.size(); ++f) {
    Gather(packed_inputs_.At(f), final_inputs_[f], packed_inputs_.row_bytes(f), truncated_envs_);
  }
  policy_->Call(std::as_const(packed_inputs_).columns(), packed_outputs_.columns(),
                truncated_envs_.size(), rng_);
  for (std::size_t i = 0; i < truncated_envs_.size(); ++i) {
    packed_outputs_.Read(i, final_policy_output_.columns(), truncated_envs_[i], 1);
  }
}

void EnvActor::ListState(StateViews& state) {
  state.Add("rng", rng_.words());
  state.AddScalar("begun", begun_);
  state.Add("returns", std::span(returns_));
  state.Add("lengths", std::span(lengths_));
  state.AddBatch("state.", state_);
  state.AddBatch("observation.", env_->buffers()->observation);
  writer_->ListState(state);
}

void EnvActor::Restart(std::uint64_t seed) {
  writer_->Clear();
  rng_ = Rng(seed);
  begun_ = 0;
}

}  // namespace hucc
