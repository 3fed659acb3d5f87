#pragma once

#include "actors/actor.h"
#include "actors/writer.h"
#include "core/function.h"
#include "core/selection.h"
#include "envs/vec_env.h"

namespace hucc {

// Steps a vector env with a policy, and gives what happens to a writer.
//
// The policy's inputs are taken by name from the observation and the carried state. Its outputs
// are "action", "next.NAME" for each field of the state that it changes, and whatever else the
// writer should see. An env's state returns to its row of `initial_state` when an episode begins,
// so a setting that differs by env, such as its epsilon, is state that never changes.
//
// Unless it is `shaped`, the writer gets the env's own rewards and episodes, not the learner's.
class EnvActor : public Actor {
 public:
  EnvActor(std::shared_ptr<VecEnv> env, std::shared_ptr<Function> policy, Batch initial_state,
           std::shared_ptr<Writer> writer, std::shared_ptr<Progress> progress, bool shaped = true);

  void Step() override;
  void ListState(StateViews& state) override;
  void Restart(std::uint64_t seed) override;

 private:
  bool AwaitRoom(Seconds timeout) override { return writer_->AwaitRoom(timeout); }
  void Begin();
  void ReadOutcome();
  // Returns how many envs took a real step.
  std::size_t CountEpisodes();
  void CarryState();
  void DecideAtTimeLimits();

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

  std::vector<float> rewards_;  // as the learner sees them, like the endings
  std::vector<Ending> endings_;
  Batch decision_, final_decision_;
  const std::vector<const std::byte*> inputs_, final_inputs_;
  std::vector<const std::byte*> actions_;
  std::vector<std::pair<std::size_t, std::size_t>> carried_;  // fields of decision_ and state_
  Selection flagged_;
  std::vector<std::size_t> ended_, timed_out_;  // envs, in this step
  Batch packed_inputs_, packed_outputs_;        // the rows of timed_out_
};

}  // namespace hucc
