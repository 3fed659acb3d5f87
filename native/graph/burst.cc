#include "graph/burst.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace hucc::graph {
namespace {

using Clock = std::chrono::steady_clock;

// While it waits for a batch, a burst looks at its limits this often.
constexpr Seconds kWaitSlice{0.002};

enum LogField { kBeta, kMetrics, kIds, kInserted, kSeconds };

Spec LogSpec(std::size_t metrics, std::size_t batch_size) {
  return {FieldOf<float>("beta"), FieldOf<float>("metrics", {metrics}),
          FieldOf<std::int64_t>("ids", {batch_size}), FieldOf<std::int64_t>("inserted"),
          FieldOf<double>("seconds")};
}

template <typename T>
T* Cell(const Batch& batch, std::size_t field, std::size_t row) {
  return reinterpret_cast<T*>(batch.At(field, row));
}

bool HaveSizes(std::span<const Burst::Bytes> memory, const Spec& spec, std::size_t rows) {
  return std::ranges::equal(memory, spec, [=](Burst::Bytes bytes, const Field& field) {
    return bytes.size() == CheckedProduct(field.bytes(), rows);
  });
}

}  // namespace

Burst::Burst(std::shared_ptr<Program> program, Memory memory, std::shared_ptr<Sampler> sampler,
             std::shared_ptr<ModelLocker> locker, std::shared_ptr<const Progress> progress,
             std::size_t sync_interval, std::size_t log_rows)
    : program_(std::move(program)),
      memory_(std::move(memory)),
      sampler_(std::move(sampler)),
      locker_(std::move(locker)),
      progress_(std::move(progress)),
      sync_interval_(sync_interval),
      log_(LogSpec(memory_.metrics.size(), sampler_->batch_size()), log_rows) {
  const Replay::Options& replay = sampler_->replay().options();
  const std::size_t rows = sampler_->batch_size();
  Require(sync_interval > 0, "the interval between published weights must be at least 1");
  const Spec fields = Join(replay.item_fields, WithAxis(replay.window, replay.step_fields));
  Require(HaveSizes(memory_.fields, fields, rows) &&
              memory_.weights.size() == CheckedProduct(rows, sizeof(float)) &&
              (memory_.priorities.empty() || memory_.priorities.size() == rows),
          "a burst's memory does not match the replay's batches");
  Require(HaveSizes(memory_.model, locker_->spec(), 1),
          "a burst's model does not match its locker");
  for (const Feed& feed : memory_.feeds) {
    Require(feed.rows.size() == CheckedProduct(feed.target.size(), log_rows),
            "a feed must have a row for each row of the log");
  }
  for (const Bytes tensor : memory_.model) model_.push_back(tensor.data());
}

std::size_t Burst::Run(std::size_t first_row, std::size_t updates, const Limits& limits) {
  Require(first_row <= log_.rows() && limits.updates <= log_.rows() - first_row,
          "a burst cannot be longer than its log");
  const auto start = Clock::now();
  std::size_t made = 0;
  while (made < limits.updates) {
    if (const auto sample = sampler_->Next(limits.waits ? kWaitSlice : Seconds{0})) {
      const std::size_t row = first_row + made++;
      if (!Update(*sample, row, (updates + made) % sync_interval_ == 0)) break;
    } else if (!limits.waits) {
      break;
    }
    if (progress_->steps() >= limits.steps || Clock::now() - start >= limits.time) break;
  }
  return made;
}

bool Burst::Update(const Replay::Sample& sample, std::size_t row, bool publishes) {
  const auto start = Clock::now();
  auto target = memory_.fields.begin();
  for (const Batch* batch : {&sample.items, &sample.steps}) {
    for (const std::byte* column : batch->columns()) {
      std::copy_n(column, target->size(), target->data());
      ++target;
    }
  }
  const std::byte *const ids = sample.draws.At(0), *const weights = sample.draws.At(1);
  std::copy_n(weights, memory_.weights.size(), memory_.weights.data());
  for (const auto& [bytes, rows] : memory_.feeds) {
    std::copy_n(rows.data() + row * bytes.size(), bytes.size(), bytes.data());
  }

  program_->Run();

  std::ranges::copy(memory_.metrics, Cell<float>(log_, kMetrics, row));
  std::copy_n(ids, log_.row_bytes(kIds), log_.At(kIds, row));
  if (!std::ranges::all_of(memory_.metrics, [](float x) { return std::isfinite(x); })) return false;
  Replay& replay = sampler_->replay();
  replay.set_beta(*Cell<float>(log_, kBeta, row));
  if (!memory_.priorities.empty()) {
    replay.UpdatePriorities(reinterpret_cast<const std::int64_t*>(ids), memory_.priorities.data(),
                            memory_.priorities.size());
  }
  if (publishes) locker_->Publish(model_);
  *Cell<std::int64_t>(log_, kInserted, row) = replay.rate_limiter().counts().inserted;
  *Cell<double>(log_, kSeconds, row) = Seconds(Clock::now() - start).count();
  return true;
}

}  // namespace hucc::graph
