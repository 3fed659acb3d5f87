#pragma once

#include <atomic>

#include "actors/writer.h"

namespace hucc {

// Keeps whole episodes in memory, for a dataset. Each env plays a fixed share of them, as taking
// the first to end would favour short ones.
class EpisodeWriter : public Writer {
 public:
  struct Episodes {
    Batch steps;  // the observation's fields, "action" and "reward"; one episode after another
    Batch ends;   // a row an episode: "length", "terminated", and "final." + each observed field
  };

  // An episode is cut after `max_steps`, and its env then waits for a restart of the actor.
  EpisodeWriter(std::vector<std::size_t> shares, std::size_t max_steps);

  // Any thread may ask.
  std::size_t missing() const { return missing_; }
  // Whether every env that is still wanted waits so. Any thread may ask.
  bool stalled() const { return missing_ > 0 && playing_ == 0; }
  // Call with the actor paused, and restart that.
  void Unstall();
  // Once none is missing, and the actor is paused. Ordered by env.
  Episodes Take();

  void Attach(const Experience& experience) override;
  bool needs_final_decision() const override { return false; }
  bool AwaitRoom(Seconds timeout) override;
  void RecordDecision() override;
  void RecordOutcome() override;
  void Clear() override {}
  void ListState(StateViews&) override {}

 private:
  using Columns = std::vector<std::vector<std::byte>>;
  struct Lane {
    std::size_t wanted;
    std::int64_t length = 0;
    bool waiting = false;
    Columns steps = {}, ends = {};
  };

  static Batch Merge(const Spec& spec, std::vector<Lane>& lanes, Columns Lane::* part);

  const std::size_t max_steps_;
  std::vector<Lane> lanes_;
  std::atomic<std::size_t> missing_ = 0, playing_ = 0;
  std::optional<Experience> experience_;
  std::size_t action_ = 0;
  Spec step_spec_, end_spec_;
};

}  // namespace hucc
