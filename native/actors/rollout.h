#pragma once

#include "actors/rollout_writer.h"

namespace hucc {

// The learner's side of the actors' rollouts. It joins the writers' parts along their envs, and
// goes through each rollout in shuffled minibatches. Their order depends only on the seed and on
// the rollout's number, so a resumed run repeats it.
// Threads: use from the learner's thread only. Await blocks, so release the GIL first.
class Rollout {
 public:
  struct Options {
    std::size_t minibatches, epochs;
    bool sequences;        // whether a minibatch takes whole envs, and not single steps
    bool refresh_targets;  // whether the learner's targets last for an epoch, and not a rollout
    std::uint64_t seed;
  };
  struct Cursor {
    std::int64_t steps = 0, rollouts = 0;  // that have been learnt from
    std::size_t position = 0;              // the updates that have been made on this rollout
  };

  // Throws std::invalid_argument unless the writers are attached and alike, the minibatches are
  // equal, and the position is within a rollout.
  Rollout(std::vector<std::shared_ptr<RolloutWriter>> writers, Options options, Cursor cursor);

  // As a writer's, with the envs of all. They hold a rollout once Await has returned true.
  const Batch& windows() const { return joined_ ? joined_->windows : writers_[0]->windows(); }
  const Batch& items() const { return joined_ ? joined_->items : writers_[0]->items(); }
  std::size_t steps() const { return writers_[0]->steps(); }
  std::size_t envs() const { return writers_.size() * writers_[0]->envs(); }
  // The steps or sequences in a rollout, and in a minibatch.
  std::size_t count() const { return options_.sequences ? envs() : steps() * envs(); }
  std::size_t batch_size() const { return count() / options_.minibatches; }

  const Cursor& cursor() const { return cursor_; }
  // The id of this rollout's first item.
  std::int64_t first_id() const;
  // The updates that are left until new targets are needed.
  std::size_t updates_left() const;
  bool is_started() const { return is_started_; }
  // Whether the learner's targets are current. The caller sets it, and Advance clears it.
  bool has_targets = false;

  // Lets the actors fill the rollout.
  void Start();
  // Waits up to `timeout` for each writer, and returns whether the rollout is complete.
  bool Await(Seconds timeout);
  // The indices of all minibatches, and of the next one. Await fills them.
  std::span<const std::size_t> order() const { return order_; }
  std::span<const std::size_t> minibatch() const {
    return order().subspan(cursor_.position * batch_size(), batch_size());
  }
  // Counts an update. After the last one, it empties the writers. Throws std::invalid_argument
  // unless the rollout is complete.
  void Advance();

 private:
  struct Joined {
    Batch windows, items;
  };

  void JoinParts();
  void Shuffle();

  const std::vector<std::shared_ptr<RolloutWriter>> writers_;
  const Options options_;
  Cursor cursor_;
  std::optional<Joined> joined_;  // a single writer's rollout is used where it is
  std::vector<std::size_t> order_;
  bool is_started_ = false, is_complete_ = false;
};

}  // namespace hucc
