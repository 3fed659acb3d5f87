#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "core/function.h"

namespace hucc {

// Merges requests from many threads, up to `max_batch` rows, into one call of a model.
//
// It has no thread of its own. The first request of a batch leads it: it waits for the batch before
// to finish, while later requests join, and then runs the model for all of them. So a lone thread
// pays for no hand-over, and there is nothing to pause or stop.
//
// Threads: any may Call. The model runs on one thread at a time, in the order that batches opened.
// An exception from the model is thrown to every request of that batch.
class BatchRunner : public Function {
 public:
  // Reads the first `rows` of `inputs` and writes as many of `outputs`. The buffers are reused.
  using Model = std::function<void(const std::shared_ptr<Batch>& inputs,
                                   const std::shared_ptr<Batch>& outputs, std::size_t rows)>;

  BatchRunner(Spec inputs, Spec outputs, std::size_t max_batch, Model model);

  // A request of more than `max_batch` rows is split.
  void Call(Inputs in, Outputs out, std::size_t rows, Rng&) override;

 private:
  struct Round {
    std::shared_ptr<Batch> inputs, outputs;
    std::uint64_t ticket = 0;
    std::size_t rows = 0;
    int writers = 0;  // requests still copying their inputs in
    int members = 0;  // requests that have not yet taken their outputs
    std::exception_ptr error = nullptr;
  };

  void Request(Inputs in, Outputs out, std::size_t first, std::size_t rows);
  Round& Open();
  void Lead(Round& round, std::unique_lock<std::mutex>& lock);

  const std::size_t max_batch_;
  const Model model_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Round>> rounds_;  // one with no members is free
  Round* open_ = nullptr;                       // the one that requests may join
  std::uint64_t opened_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace hucc
