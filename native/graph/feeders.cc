#include "graph/feeders.h"

#include <algorithm>

namespace hucc::graph {
namespace {

bool HaveSizes(std::span<const Bytes> memory, const Spec& spec, std::size_t rows) {
  return std::ranges::equal(memory, spec, [=](Bytes bytes, const Field& field) {
    return bytes.size() == CheckedProduct(field.bytes(), rows);
  });
}

}  // namespace

Publisher::Publisher(std::shared_ptr<ModelLocker> locker, const std::vector<Bytes>& model)
    : locker_(std::move(locker)) {
  Require(HaveSizes(model, locker_->spec(), 1), "a model does not match its locker");
  for (const Bytes tensor : model) model_.push_back(tensor.data());
}

ReplayFeeder::ReplayFeeder(Memory memory, std::shared_ptr<Sampler> sampler,
                           std::shared_ptr<const Progress> progress, Publisher publisher,
                           std::size_t sync_interval, Dataset dataset)
    : memory_(std::move(memory)),
      sampler_(std::move(sampler)),
      progress_(std::move(progress)),
      publisher_(std::move(publisher)),
      sync_interval_(sync_interval),
      dataset_(std::move(dataset)) {
  const Replay::Options& replay = sampler_->replay().options();
  const std::size_t rows = batch_size();
  Require(sync_interval > 0, "the interval between published weights must be at least 1");
  const auto has_same_fields = [&](const Replay::Options& other) {
    return other.item_fields == replay.item_fields && other.step_fields == replay.step_fields &&
           other.window == replay.window;
  };
  Require(dataset_.rows == 0 ||
              (dataset_.rows < rows && dataset_.replay && dataset_.replay->size() > 0 &&
               has_same_fields(dataset_.replay->options())),
          "a dataset must have items, with the replay's fields");
  const Spec fields = Join(replay.item_fields, WithAxis(replay.window, replay.step_fields));
  Require(HaveSizes(memory_.fields, fields, rows) &&
              memory_.weights.size() == CheckedProduct(rows, sizeof(float)) &&
              (memory_.priorities.empty() || memory_.priorities.size() == rows),
          "the buffers do not match the replay's batches");
}

std::int64_t ReplayFeeder::items_produced() const {
  return sampler_->replay().items().Read().end();
}

Feeder::Status ReplayFeeder::Fill(Seconds timeout, std::int64_t* ids) {
  const auto sample = sampler_->Next(timeout);
  if (!sample) return Status::kEmpty;
  if (dataset_.rows > 0) Copy(dataset_.replay->Draw(dataset_.rows).value(), 0, ids);
  Copy(*sample, dataset_.rows, ids);
  return Status::kFilled;
}

void ReplayFeeder::Copy(const Replay::Sample& sample, std::size_t first, std::int64_t* ids) const {
  const std::size_t rows = sample.items.rows();
  auto target = memory_.fields.begin();
  for (const Batch* batch : {&sample.items, &sample.steps}) {
    for (std::size_t f = 0; f < batch->spec().size(); ++f, ++target) {
      const std::size_t bytes = batch->row_bytes(f);
      for (std::size_t plane = 0; plane < batch->rows() / rows; ++plane) {
        std::copy_n(batch->At(f, plane * rows), rows * bytes,
                    target->data() + (plane * batch_size() + first) * bytes);
      }
    }
  }
  std::copy_n(reinterpret_cast<const std::int64_t*>(sample.draws.At(0)), rows, ids + first);
  std::copy_n(sample.draws.At(1), rows * sizeof(float), &memory_.weights[first * sizeof(float)]);
}

bool ReplayFeeder::Feedback(const std::int64_t* ids, std::size_t row, std::size_t updates) {
  Require(row < memory_.betas.size(), "each row of a burst needs a beta");
  const auto give = [&](Replay& to, std::size_t first, std::size_t rows) {
    to.set_beta(memory_.betas[row]);
    if (!memory_.priorities.empty())
      to.UpdatePriorities(ids + first, &memory_.priorities[first], rows);
  };
  Replay& replay = sampler_->replay();
  if (dataset_.rows > 0) give(*dataset_.replay, 0, dataset_.rows);
  give(replay, dataset_.rows, sampler_->batch_size());
  if (updates % sync_interval_ != 0) return false;
  // Nobody would read a version that is replaced before the actors may go on.
  const std::size_t samples = (sync_interval_ + sampler_->prefetch()) * sampler_->batch_size();
  if (!replay.rate_limiter().HoldsInsertsBeyond(samples)) publisher_.Publish();
  return true;
}

RolloutFeeder::RolloutFeeder(Memory memory, std::shared_ptr<Rollout> rollout,
                             std::optional<Publisher> publisher)
    : memory_(std::move(memory)), rollout_(std::move(rollout)), publisher_(std::move(publisher)) {
  for (const auto& [target, source, planes] : memory_.fields) {
    const std::size_t rows = CheckedProduct(planes, rollout_->count());
    Require(rows > 0 && source.size() % rows == 0 &&
                target.size() == source.size() / rollout_->count() * rollout_->batch_size(),
            "the buffers do not match the rollout's minibatches");
  }
  Require(memory_.valid < memory_.fields.size() &&
              memory_.fields[memory_.valid].target.size() == memory_.weights.size(),
          "each step of a minibatch needs a weight");
}

Feeder::Status RolloutFeeder::Fill(Seconds timeout, std::int64_t* ids) {
  if (!rollout_->is_started() && publisher_) {
    publisher_->Publish();
    rollout_->Start();
  }
  if (!rollout_->Await(timeout)) return Status::kEmpty;
  if (!rollout_->has_targets) return Status::kNeedsTargets;
  const std::span rows = rollout_->minibatch();
  for (const auto& [target, source, planes] : memory_.fields) {
    const std::size_t from = source.size() / planes, to = target.size() / planes;
    for (std::size_t plane = 0; to > 0 && plane < planes; ++plane) {
      Gather(&target[plane * to], &source[plane * from], to / rows.size(), rows);
    }
  }
  std::ranges::transform(memory_.fields[memory_.valid].target, memory_.weights.begin(),
                         [](std::byte valid) { return static_cast<float>(valid); });
  std::ranges::transform(rows, ids, [first = rollout_->first_id()](std::size_t row) {
    return first + static_cast<std::int64_t>(row);
  });
  return Status::kFilled;
}

bool RolloutFeeder::Feedback(const std::int64_t*, std::size_t, std::size_t) {
  rollout_->Advance();
  return rollout_->cursor().position == 0;
}

}  // namespace hucc::graph
