#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "core/function.h"

namespace hucc {

// Merges requests from many threads into one call of a model, with up to `max_batch` rows.
//
// A BatchRunner has no thread of its own. The first request of each batch is the leader: it waits
// for the previous batch to finish while later requests join, and then runs the model for all of
// them. A single caller therefore pays for no thread switch, and there is nothing to pause or stop.
//
// Threads: any thread may call Call, which blocks until its outputs are ready. The model runs on
// one thread at a time, in the order in which the batches were opened. If the model throws, every
// request in that batch rethrows the exception.
class BatchRunner : public Function {
 public:
  // A model reads the first `rows` rows of `inputs` and writes the same rows of `outputs`. Both
  // buffers are reused for later batches.
  using Model = std::function<void(const std::shared_ptr<Batch>& inputs,
                                   const std::shared_ptr<Batch>& outputs, std::size_t rows)>;

  // Throws std::invalid_argument if `max_batch` is 0.
  BatchRunner(Spec inputs, Spec outputs, std::size_t max_batch, Model model);

  // Splits a request that has more than `max_batch` rows.
  void Call(Inputs in, Outputs out, std::size_t rows, Rng&) override;

 private:
  struct PendingBatch {
    std::shared_ptr<Batch> inputs, outputs;
    std::uint64_t sequence_number = 0;
    std::size_t rows = 0;
    int writers = 0;  // requests still copying their inputs in
    int readers = 0;  // requests that have not yet taken their outputs
    std::exception_ptr error = nullptr;
  };

  void Request(Inputs in, Outputs out, std::size_t first, std::size_t rows);
  PendingBatch& OpenBatch();
  void RunAsLeader(PendingBatch& batch, std::unique_lock<std::mutex>& lock);

  const std::size_t max_batch_;
  const Model model_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<PendingBatch>> batches_;  // a batch with no readers can be reused
  PendingBatch* open_ = nullptr;                        // the batch that new requests may join
  std::uint64_t opened_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace hucc
