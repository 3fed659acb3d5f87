#pragma once

#include "actors/actor.h"
#include "core/model_locker.h"
#include "graph/program.h"
#include "replay/sampler.h"

namespace hucc::graph {

// Runs a captured update many times without Python. For each update it takes a batch from the
// sampler, runs the program, returns the priorities to the replay, and publishes the weights if
// they are due.
// Threads: use from the learner's thread only. Run blocks, so release the GIL first.
class Burst {
 public:
  using Bytes = std::span<std::byte>;
  // An input that differs between updates, such as noise. `rows` has a row for each row of the log,
  // which is copied to `target` before that update.
  struct Feed {
    Bytes target, rows;
  };
  // The memory that the program reads and writes. It must outlive the Burst.
  struct Memory {
    std::vector<Bytes> fields;  // for the replay's item fields, and then for its step fields
    Bytes weights;              // for the importance weights
    std::vector<Feed> feeds;
    std::span<const float> metrics;
    std::span<const float> priorities;  // empty if the replay takes none
    std::vector<Bytes> model;           // in the order of the locker's spec
  };
  struct Limits {
    std::size_t updates;
    std::int64_t steps;  // it stops once the actors have taken this many
    Seconds time;
    bool waits;  // whether to wait when no batch is due, or to stop
  };

  // Throws std::invalid_argument if a part of `memory` has the wrong size.
  Burst(std::shared_ptr<Program> program, Memory memory, std::shared_ptr<Sampler> sampler,
        std::shared_ptr<ModelLocker> locker, std::shared_ptr<const Progress> progress,
        std::size_t sync_interval, std::size_t log_rows);

  // A row for each update. Before an update, the caller sets "beta" to the importance exponent for
  // the batches after it. Run writes the update's "metrics", the "ids" of its items, the number of
  // items "inserted" at its end, and the "seconds" that it took.
  const Batch& log() const { return log_; }

  // Makes updates until it reaches a limit or a metric is not finite, and returns how many it made.
  // They use the rows of the log from `first_row` on. `updates` is how many the run made before.
  // Throws std::invalid_argument if a priority is invalid, and whatever the program throws.
  std::size_t Run(std::size_t first_row, std::size_t updates, const Limits& limits);

 private:
  // Returns whether the metrics are finite.
  bool Update(const Replay::Sample& sample, std::size_t row, bool publishes);

  const std::shared_ptr<Program> program_;
  const Memory memory_;
  const std::shared_ptr<Sampler> sampler_;
  const std::shared_ptr<ModelLocker> locker_;
  const std::shared_ptr<const Progress> progress_;
  const std::size_t sync_interval_;
  std::vector<const std::byte*> model_;
  Batch log_;
};

}  // namespace hucc::graph
