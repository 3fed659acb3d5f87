#pragma once

#include "graph/feeders.h"
#include "graph/program.h"

namespace hucc::graph {

// Runs a captured update many times without Python. For each update a feeder fills the program's
// inputs with a batch, and afterwards takes the feedback.
// Threads: use from the learner's thread only. Run blocks, so release the GIL first.
class Burst {
 public:
  // An input that differs between updates, such as noise. `rows` has a row for each row of the log,
  // which is copied to `target` before that update.
  struct RowInput {
    Bytes target, rows;
  };
  struct Limits {
    std::size_t updates;
    std::int64_t steps;  // it stops once the source has taken this many
    Seconds time;
    bool waits;  // whether to wait when no batch is due, or to stop
  };

  // The memory of `inputs` and `metrics` must outlive the Burst. Throws std::invalid_argument if an
  // input has the wrong size.
  Burst(std::shared_ptr<Program> program, std::vector<RowInput> inputs,
        std::span<const float> metrics, std::size_t batch_size, std::size_t log_rows);

  // A row for each update of the last Run: its "metrics", the "ids" of its items, and the "seconds"
  // that it took. "published" is the number of items produced by then if the source has taken its
  // weights, and otherwise -1.
  const Batch& log() const { return log_; }

  // Makes updates until it reaches a limit or a metric is not finite, and returns how many it made.
  // `updates` is how many the run made before. If the feeder needs targets for the first of them,
  // `targets` computes those. If that is null, or they are needed later, the burst ends.
  // Throws whatever the feeder and the programs throw.
  std::size_t Run(Feeder& feeder, Program* targets, std::size_t updates, const Limits& limits);

 private:
  // Returns whether the metrics are finite.
  bool Update(std::size_t row);

  const std::shared_ptr<Program> program_;
  const std::vector<RowInput> inputs_;
  const std::span<const float> metrics_;
  const std::size_t batch_size_;
  Batch log_;
};

}  // namespace hucc::graph
