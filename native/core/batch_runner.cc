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
  const bool is_leader = !open_ || open_->rows + rows > max_batch_;
  PendingBatch& batch = is_leader ? OpenBatch() : *open_;
  const std::size_t offset = batch.rows;
  batch.rows += rows;
  ++batch.readers;
  ++batch.writers;

  lock.unlock();
  batch.inputs->Write(offset, in, first, rows);
  lock.lock();
  --batch.writers;

  if (is_leader) {
    RunAsLeader(batch, lock);
  } else {
    if (batch.writers == 0 && open_ != &batch) changed_.notify_all();
    changed_.wait(lock, [&] { return finished_ > batch.sequence_number; });
  }

  const std::exception_ptr error = batch.error;
  lock.unlock();
  if (!error) batch.outputs->Read(offset, out, first, rows);
  lock.lock();
  --batch.readers;
  if (error) std::rethrow_exception(error);
}

BatchRunner::PendingBatch& BatchRunner::OpenBatch() {
  auto free = std::ranges::find_if(batches_, [](const auto& batch) { return batch->readers == 0; });
  if (free == batches_.end()) {
    free = batches_.insert(free, std::make_unique<PendingBatch>(
                                     PendingBatch{std::make_shared<Batch>(inputs(), max_batch_),
                                                  std::make_shared<Batch>(outputs(), max_batch_)}));
  }
  open_ = free->get();
  open_->sequence_number = opened_++;
  open_->rows = 0;
  return *open_;
}

void BatchRunner::RunAsLeader(PendingBatch& batch, std::unique_lock<std::mutex>& lock) {
  changed_.wait(lock, [&] { return finished_ == batch.sequence_number; });
  if (open_ == &batch) open_ = nullptr;
  changed_.wait(lock, [&] { return batch.writers == 0; });

  // Release the lock, because both running the model and freeing an earlier Python error may wait
  // for the GIL.
  lock.unlock();
  batch.error = nullptr;
  try {
    model_(batch.inputs, batch.outputs, batch.rows);
  } catch (const std::exception&) {
    batch.error = std::current_exception();
  }
  lock.lock();
  ++finished_;
  changed_.notify_all();
}

}  // namespace hucc
