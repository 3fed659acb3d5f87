#include "core/batch_runner.h"

#include <algorithm>

namespace hucc {

BatchRunner::BatchRunner(Spec inputs, Spec outputs, std::size_t max_batch, Model model)
    : Function(std::move(inputs), std::move(outputs)),
      max_batch_(max_batch),
      model_(std::move(model)) {
  Require(max_batch > 0, "max_batch must be at least 1");
}

void BatchRunner::Call(Inputs in, Outputs out, std::size_t rows, Rng&) {
  for (std::size_t first = 0; first < rows; first += max_batch_) {
    Request(in, out, first, std::min(max_batch_, rows - first));
  }
}

void BatchRunner::Request(Inputs in, Outputs out, std::size_t first, std::size_t rows) {
  std::unique_lock lock(mutex_);
  const bool leads = !open_ || open_->rows + rows > max_batch_;
  Round& round = leads ? Open() : *open_;
  const std::size_t offset = round.rows;
  round.rows += rows;
  ++round.members;
  ++round.writers;

  lock.unlock();
  round.inputs->Write(offset, in, first, rows);
  lock.lock();
  --round.writers;

  if (leads) {
    Lead(round, lock);
  } else {
    if (round.writers == 0 && open_ != &round) changed_.notify_all();
    changed_.wait(lock, [&] { return finished_ > round.ticket; });
  }

  const std::exception_ptr error = round.error;
  lock.unlock();
  if (!error) round.outputs->Read(offset, out, first, rows);
  lock.lock();
  --round.members;
  if (error) std::rethrow_exception(error);
}

BatchRunner::Round& BatchRunner::Open() {
  auto free = std::ranges::find_if(rounds_, [](const auto& round) { return round->members == 0; });
  if (free == rounds_.end()) {
    free = rounds_.insert(
        free, std::make_unique<Round>(Round{std::make_shared<Batch>(inputs(), max_batch_),
                                            std::make_shared<Batch>(outputs(), max_batch_)}));
  }
  open_ = free->get();
  open_->ticket = opened_++;
  open_->rows = 0;
  return *open_;
}

void BatchRunner::Lead(Round& round, std::unique_lock<std::mutex>& lock) {
  changed_.wait(lock, [&] { return finished_ == round.ticket; });
  if (open_ == &round) open_ = nullptr;
  changed_.wait(lock, [&] { return round.writers == 0; });

  // Unlocked, as the model may wait for the GIL, and so may freeing an error that it raised.
  lock.unlock();
  round.error = nullptr;
  try {
    model_(round.inputs, round.outputs, round.rows);
  } catch (const std::exception&) {
    round.error = std::current_exception();
  }
  lock.lock();
  ++finished_;
  changed_.notify_all();
}

}  // namespace hucc
