#pragma once

#include "actors/actor.h"
#include "actors/writer.h"
#include "core/function.h"
#include "core/selection.h"
#include "envs/vec_env.h"

namespace hucc {

// Steps a vector env with a policy, and passes the experience to a writer.
//
// The policy's inputs are looked up by name in the observation and in a per-env state that the
// actor carries between steps. The policy outputs "action", "next.NAME" for each state field NAME
// that it updates, and any other fields that the writer needs. When an episode starts, the env's
// state is reset to its row of `initial_state`. A per-env setting such as epsilon is therefore a
// state field that is never updated.
//
// If `shaped` is true, the writer's rewards include the env's "shaping", and a lost life ends the
// writer's episode. Otherwise the writer gets the env's true rewards and episodes.
class EnvActor : public Actor {
 public:
  // `initial_state` has one row per env. Throws std::invalid_argument if it does not, or if the
  // fields of the env, the policy and the writer don't match.
  EnvActor(std::shared_ptr<VecEnv> env, std::shared_ptr<Function> policy, Batch initial_state,
           std::shared_ptr<Writer> writer, std::shared_ptr<Progress> progress, bool shaped = true);

  void Step() override;
  void ListState(StateViews& state) override;
  void Restart(std::uint64_t seed) override;

 private:
  bool AwaitInsert(Seconds timeout) override { return writer_->AwaitInsert(timeout); }
  void ResetEnvs();
  void ReadOutcome();
  // Reports finished episodes. Returns the number of env steps, excluding reset-only steps.
  std::size_t CountEpisodes();
  void CarryState();
  void RunPolicyOnTruncatedEnvs();

  const std::shared_ptr<VecEnv> env_;
  const std::shared_ptr<Function> policy_;
  const std::shared_ptr<Writer> writer_;
  const Batch initial_state_;
  const bool shaped_;

  Rng rng_;
  std::uint8_t begun_ = 0;
  Batch state_;
  std::vector<double> returns_;
  std::vector<std::int64_t> lengths_;

  // The rewards and endings that the writer sees.
  std::vector<float> rewards_;
  std::vector<Ending> endings_;
  Batch policy_output_, final_policy_output_;
  const std::vector<const std::byte*> inputs_, final_inputs_;
  std::vector<const std::byte*> actions_;
  // Pairs of field indices, to copy from `policy_output_` to `state_` after each step.
  std::vector<std::pair<std::size_t, std::size_t>> state_updates_;
  Selection flagged_;
  std::vector<std::size_t> ended_envs_, truncated_envs_;  // in the current step
  Batch packed_inputs_, packed_outputs_;                  // the rows of `truncated_envs_`
};

}  // namespace hucc
