#pragma once

#include <atomic>

#include "actors/writer.h"

namespace hucc {

// Collects whole episodes in memory, for a dataset. Each env contributes a fixed number of
// episodes, because keeping the first ones to finish would favour short episodes.
class EpisodeWriter : public Writer {
 public:
  struct Episodes {
    // One row per step, episode after episode: the observation's fields, "action" and "reward".
    Batch steps;
    // One row per episode: "length", "terminated", and "final.NAME" for each observation field.
    Batch ends;
  };

  // `shares` is the number of episodes to collect from each env. An episode is truncated after
  // `max_steps` steps, and nothing more is recorded from its env until the actor is restarted.
  EpisodeWriter(std::vector<std::size_t> shares, std::size_t max_steps);

  // Returns the number of episodes that are still to be collected. Thread-safe.
  std::size_t missing() const { return missing_; }
  // Returns whether every env with episodes left to collect is waiting for a restart. Thread-safe.
  bool stalled() const { return missing_ > 0 && active_envs_ == 0; }
  // Resumes recording from the waiting envs. Call this while the actor is paused, and restart the
  // actor too.
  void Unstall();
  // Moves out the episodes, ordered by env. Call this while the actor is paused. Throws
  // std::invalid_argument unless missing() is 0.
  Episodes Take();

  void Attach(const Experience& experience) override;
  bool needs_final_policy_output() const override { return false; }
  bool AwaitInsert(Seconds timeout) override;
  void RecordPolicyOutput() override;
  void RecordOutcome() override;
  void Clear() override {}
  void ListState(StateViews&) override {}

 private:
  using Columns = std::vector<std::vector<std::byte>>;
  struct EnvBuffer {
    std::size_t episodes_left;
    std::int64_t length = 0;
    bool waiting = false;
    Columns steps = {}, ends = {};
  };

  static Batch Merge(const Spec& spec, std::vector<EnvBuffer>& buffers, Columns EnvBuffer::* part);

  const std::size_t max_steps_;
  std::vector<EnvBuffer> buffers_;
  std::atomic<std::size_t> missing_ = 0, active_envs_ = 0;
  std::optional<Experience> experience_;
  std::size_t action_ = 0;
  Spec step_spec_, end_spec_;
};

}  // namespace hucc
