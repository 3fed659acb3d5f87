#pragma once

#include "actors/actor.h"
#include "actors/rollout.h"
#include "core/model_locker.h"
#include "replay/sampler.h"

namespace hucc::graph {

using Bytes = std::span<std::byte>;

// An experience source as the core sees it. It fills fixed buffers with one batch after another,
// and takes feedback on each. All memory that it is given must outlive it.
// Threads: use from the learner's thread only. Fill blocks, so release the GIL first.
class Feeder {
 public:
  enum class Status { kEmpty, kFilled, kNeedsTargets };

  virtual ~Feeder() = default;

  virtual std::size_t batch_size() const = 0;
  virtual std::int64_t steps() const = 0;
  virtual std::int64_t items_produced() const = 0;

  // Waits up to about `timeout` for a batch, and copies it to the buffers and its ids to `ids`.
  virtual Status Fill(Seconds timeout, std::int64_t* ids) = 0;
  // Says that the learner's targets have been computed, after Fill has asked for them.
  virtual void AcceptTargets() {}
  // Follows the update on a batch. That was number `row` of its burst from 0, and number `updates`
  // of the run from 1. Returns whether the next items will come from the present weights.
  virtual bool Feedback(const std::int64_t* ids, std::size_t row, std::size_t updates) = 0;
};

// Sends the learner's tensors to the actors.
class Publisher {
 public:
  // Throws std::invalid_argument unless `model` has the sizes of the locker's spec, in its order.
  Publisher(std::shared_ptr<ModelLocker> locker, const std::vector<Bytes>& model);
  void Publish() const { locker_->Publish(model_); }

 private:
  std::shared_ptr<ModelLocker> locker_;
  std::vector<const std::byte*> model_;
};

// Takes batches from a replay, returns their priorities, and publishes weights at an interval.
class ReplayFeeder : public Feeder {
 public:
  struct Memory {
    std::vector<Bytes> fields;          // for the replay's item fields, and then its step fields
    Bytes weights;                      // for the importance weights
    std::span<const float> priorities;  // empty if the replay takes none
    std::span<const float> betas;       // the importance exponent after each row of a burst
  };

  // A second replay with the same fields, from which each batch takes its first `rows` rows.
  struct Dataset {
    std::shared_ptr<Replay> replay;
    std::size_t rows;
  };

  // Throws std::invalid_argument if a part of `memory` has the wrong size, or if the dataset has
  // other fields or no items.
  ReplayFeeder(Memory memory, std::shared_ptr<Sampler> sampler,
               std::shared_ptr<const Progress> progress, Publisher publisher,
               std::size_t sync_interval, Dataset dataset = {});

  std::size_t batch_size() const override { return dataset_.rows + sampler_->batch_size(); }
  std::int64_t steps() const override { return progress_->steps(); }
  std::int64_t items_produced() const override;
  Status Fill(Seconds timeout, std::int64_t* ids) override;
  // Throws std::invalid_argument if a priority is invalid, or `row` has no beta.
  bool Feedback(const std::int64_t* ids, std::size_t row, std::size_t updates) override;

 private:
  // Copies a sample to the batch's rows from `first` on.
  void Copy(const Replay::Sample& sample, std::size_t first, std::int64_t* ids) const;

  const Memory memory_;
  const std::shared_ptr<Sampler> sampler_;
  const std::shared_ptr<const Progress> progress_;
  const Publisher publisher_;
  const std::size_t sync_interval_;
  const Dataset dataset_;
};

// Has the actors collect a rollout with the present weights, and gathers its minibatches.
class RolloutFeeder : public Feeder {
 public:
  // `source` is [planes, the rollout's count, bytes], and `target` [planes, batch size, bytes].
  struct Column {
    Bytes target, source;
    std::size_t planes;
  };
  struct Memory {
    std::vector<Column> fields;
    std::size_t valid;         // the index of that field
    std::span<float> weights;  // for its values as floats
  };

  // Without a publisher, the caller must start each rollout. Throws std::invalid_argument if a part
  // of `memory` has the wrong size.
  RolloutFeeder(Memory memory, std::shared_ptr<Rollout> rollout,
                std::optional<Publisher> publisher);

  std::size_t batch_size() const override { return rollout_->batch_size(); }
  std::int64_t steps() const override { return rollout_->cursor().steps; }
  std::int64_t items_produced() const override { return rollout_->first_id(); }
  Status Fill(Seconds timeout, std::int64_t* ids) override;
  void AcceptTargets() override { rollout_->has_targets = true; }
  bool Feedback(const std::int64_t* ids, std::size_t row, std::size_t updates) override;

 private:
  const Memory memory_;
  const std::shared_ptr<Rollout> rollout_;
  const std::optional<Publisher> publisher_;
};

}  // namespace hucc::graph
