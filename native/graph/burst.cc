#include "graph/burst.h"

#include <algorithm>
#include <cmath>

namespace hucc::graph {
namespace {

using Clock = std::chrono::steady_clock;

// While it waits for a batch, a burst looks at its limits this often.
constexpr Seconds kWaitSlice{0.002};

enum LogField { kMetrics, kIds, kPublished, kSeconds };

Spec LogSpec(std::size_t metrics, std::size_t batch_size) {
  return {FieldOf<float>("metrics", {metrics}), FieldOf<std::int64_t>("ids", {batch_size}),
          FieldOf<std::int64_t>("published"), FieldOf<double>("seconds")};
}

template <typename T>
T* Cell(const Batch& batch, std::size_t field, std::size_t row) {
  return reinterpret_cast<T*>(batch.At(field, row));
}

}  // namespace

Burst::Burst(std::shared_ptr<Program> program, std::vector<RowInput> inputs,
             std::span<const float> metrics, std::size_t batch_size, std::size_t log_rows)
    : program_(std::move(program)),
      inputs_(std::move(inputs)),
      metrics_(metrics),
      batch_size_(batch_size),
      log_(LogSpec(metrics.size(), batch_size), log_rows) {
  for (const RowInput& input : inputs_) {
    Require(input.rows.size() == CheckedProduct(input.target.size(), log_rows),
            "an input must have a row for each row of the log");
  }
}

std::size_t Burst::Run(Feeder& feeder, Program* targets, std::size_t updates,
                       const Limits& limits) {
  Require(limits.updates <= log_.rows(), "a burst cannot be longer than its log");
  Require(feeder.batch_size() == batch_size_, "the feeder's batches have another size");
  const auto start = Clock::now();
  Seconds on_targets{0};
  std::size_t made = 0;
  while (made < limits.updates) {
    std::int64_t* const ids = Cell<std::int64_t>(log_, kIds, made);
    const Feeder::Status status = feeder.Fill(limits.waits ? kWaitSlice : Seconds{0}, ids);
    const auto filled = Clock::now();
    if (status == Feeder::Status::kNeedsTargets) {
      if (!targets || made > 0) break;
      targets->Run();
      feeder.AcceptTargets();
      on_targets = Clock::now() - filled;
      continue;
    }
    if (status == Feeder::Status::kFilled) {
      const std::size_t row = made++;
      if (!Update(row)) break;
      const bool publishes = feeder.Feedback(ids, row, updates + made);
      *Cell<std::int64_t>(log_, kPublished, row) = publishes ? feeder.items_produced() : -1;
      *Cell<double>(log_, kSeconds, row) =
          Seconds(Clock::now() - filled + std::exchange(on_targets, {})).count();
    } else if (!limits.waits) {
      break;
    }
    if (feeder.steps() >= limits.steps || Clock::now() - start >= limits.time) break;
  }
  return made;
}

bool Burst::Update(std::size_t row) {
  for (const auto& [bytes, rows] : inputs_) {
    std::copy_n(rows.data() + row * bytes.size(), bytes.size(), bytes.data());
  }
  program_->Run();
  std::ranges::copy(metrics_, Cell<float>(log_, kMetrics, row));
  return std::ranges::all_of(metrics_, [](float x) { return std::isfinite(x); });
}

}  // namespace hucc::graph
