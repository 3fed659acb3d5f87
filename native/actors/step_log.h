#pragma once

#include "core/state.h"
#include "replay/replay.h"

namespace hucc {

// Appends an actor's observations to a replay's step ring. For a frame stack, it stores only the
// frames that were not in the env's previous observation. It finds them by comparing frames, so a
// sampled stack equals the stored one regardless of how the env pads or resets its stack.
// Threads: use only from the actor's thread, or while the actor is paused.
class StepLog {
 public:
  StepLog(std::shared_ptr<Replay> replay, std::size_t envs);

  // Stores every env's observation and writes the step ids to `ids`, [envs]. `columns` are the
  // replay's step fields, with one row per env.
  void StoreAll(Inputs columns, std::int64_t* ids);
  // Stores one env's observation and returns its step id.
  std::int64_t Store(Inputs columns, std::size_t env);

  // Forgets the previous observations, so that the next ones share no frames with them.
  void Clear();
  void ListState(StateViews& state);

 private:
  bool IsShiftedByOne(Inputs columns, std::size_t env) const;
  bool RepeatsPreviousFrame(Inputs columns, std::size_t env, std::size_t frame) const;
  std::int64_t StoreFrame(Inputs columns, std::size_t env, std::size_t frame);

  const std::shared_ptr<Replay> replay_;
  const std::size_t envs_, depth_;
  std::vector<std::size_t> frame_bytes_;  // per field; 0 if the field is not a stack
  Batch previous_;                        // each env's last observation
  std::vector<std::int64_t> frame_ids_;   // [envs, depth]: the ids of its frames, or -1
  std::vector<const std::byte*> row_;
};

}  // namespace hucc
