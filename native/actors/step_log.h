#pragma once

#include "core/state.h"
#include "replay/replay.h"

namespace hucc {

// Puts an actor's observations in a replay's log of steps. Of a stack of frames it stores only
// those that the env's previous observation lacked. It compares the frames to find them, so what is
// sampled equals what was stored however the env pads or resets its stack.
// Threads: its actor's.
class StepLog {
 public:
  StepLog(std::shared_ptr<Replay> replay, std::size_t envs);

  // `columns` are the replay's step fields, with a row an env.
  void StoreAll(Inputs columns, std::int64_t* ids);
  std::int64_t Store(Inputs columns, std::size_t env);

  void Clear();
  void ListState(StateViews& state);

 private:
  bool Slides(Inputs columns, std::size_t env) const;
  bool Repeats(Inputs columns, std::size_t env, std::size_t frame) const;
  std::int64_t StoreFrame(Inputs columns, std::size_t env, std::size_t frame);

  const std::shared_ptr<Replay> replay_;
  const std::size_t envs_, depth_;
  std::vector<std::size_t> frame_bytes_;  // by field; 0 if it is no stack
  Batch previous_;                        // each env's last observation
  std::vector<std::int64_t> frame_ids_;   // [envs, depth] of that one, or -1
  std::vector<const std::byte*> row_;
};

}  // namespace hucc
