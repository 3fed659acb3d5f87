#include "actors/step_log.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace hucc {

StepLog::StepLog(std::shared_ptr<Replay> replay, std::size_t envs)
    : replay_(std::move(replay)),
      envs_(envs),
      depth_(replay_->depth()),
      previous_(replay_->options().step_fields, depth_ > 1 ? envs : 0),
      frame_ids_(previous_.rows() * depth_, -1),
      row_(replay_->steps().spec().size()) {
  for (std::size_t f = 0; f < previous_.spec().size(); ++f) {
    frame_bytes_.push_back(replay_->IsStack(f) ? previous_.row_bytes(f) / depth_ : 0);
  }
}

void StepLog::StoreAll(Inputs columns, std::int64_t* ids) {
  if (depth_ == 1) return std::iota(ids, ids + envs_, replay_->steps().Append(columns, 0, envs_));
  for (std::size_t env = 0; env < envs_; ++env) ids[env] = Store(columns, env);
}

std::int64_t StepLog::Store(Inputs columns, std::size_t env) {
  if (depth_ == 1) return replay_->steps().Append(columns, env, 1);
  std::int64_t* const ids = &frame_ids_[env * depth_];
  const std::size_t newest = depth_ - 1;
  if (IsShiftedByOne(columns, env)) {
    std::copy_n(ids + 1, newest, ids);
  } else {
    for (std::size_t frame = 0; frame < newest; ++frame) {
      ids[frame] = RepeatsPreviousFrame(columns, env, frame) ? ids[frame - 1]
                                                             : StoreFrame(columns, env, frame);
    }
  }
  previous_.Write(env, columns, env, 1);
  return ids[newest] = StoreFrame(columns, env, newest);
}

// Returns whether the stack is the previous observation shifted by one frame, plus a new frame.
bool StepLog::IsShiftedByOne(Inputs columns, std::size_t env) const {
  bool same = frame_ids_[env * depth_] >= 0;
  for (std::size_t f = 0; same && f < columns.size(); ++f) {
    same = std::memcmp(columns[f] + env * previous_.row_bytes(f),
                       previous_.At(f, env) + frame_bytes_[f], (depth_ - 1) * frame_bytes_[f]) == 0;
  }
  return same;
}

// Returns whether a frame equals the one before it in the stack, as padding frames do.
bool StepLog::RepeatsPreviousFrame(Inputs columns, std::size_t env, std::size_t frame) const {
  bool same = frame > 0;
  for (std::size_t f = 0; same && f < columns.size(); ++f) {
    const std::byte* start = columns[f] + env * previous_.row_bytes(f) + frame * frame_bytes_[f];
    same = std::memcmp(start, start - frame_bytes_[f], frame_bytes_[f]) == 0;
  }
  return same;
}

std::int64_t StepLog::StoreFrame(Inputs columns, std::size_t env, std::size_t frame) {
  for (std::size_t f = 0; f < columns.size(); ++f) {
    row_[f] = columns[f] + env * previous_.row_bytes(f) + frame * frame_bytes_[f];
  }
  // This is the "_earlier" field. The replay reads it only from an observation's newest frame.
  row_.back() = AsBytes(&frame_ids_[env * depth_]);
  return replay_->steps().Append(row_, 0, 1);
}

void StepLog::Clear() { std::ranges::fill(frame_ids_, -1); }

void StepLog::ListState(StateViews& state) {
  if (depth_ == 1) return;
  state.AddBatch("writer.previous.", previous_);
  state.Add("writer.frame_ids", std::span(frame_ids_));
}

}  // namespace hucc
