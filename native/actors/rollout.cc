#include "actors/rollout.h"

#include <algorithm>
#include <numeric>

#include "core/rng.h"

namespace hucc {

Rollout::Rollout(std::vector<std::shared_ptr<RolloutWriter>> writers, Options options,
                 Cursor cursor)
    : writers_(std::move(writers)), options_(options), cursor_(cursor) {
  Require(!writers_.empty(), "a rollout needs a writer");
  for (const auto& writer : writers_) {
    Require(writer && writer->steps() == steps() && writer->envs() == writers_[0]->envs() &&
                writer->windows().spec() == windows().spec() &&
                writer->items().spec() == items().spec(),
            "a rollout's writers must be alike");
  }
  Require(options.minibatches > 0 && count() > 0 && count() % options.minibatches == 0,
          "a rollout must divide into equal minibatches");
  Require(cursor.position < CheckedProduct(options.epochs, options.minibatches),
          "a rollout does not have that many updates");
  const std::size_t rows = CheckedProduct(steps(), envs());
  Require(cursor.steps >= 0 && cursor.steps < std::int64_t{1} << 62 && cursor.rollouts >= 0 &&
              cursor.rollouts < (std::int64_t{1} << 62) / static_cast<std::int64_t>(rows),
          "a count of steps or rollouts is out of range");
  order_.resize(CheckedProduct(options.epochs, count()));
  if (writers_.size() > 1) {
    joined_ = Joined{Batch(windows().spec(), CheckedProduct(2, rows)), Batch(items().spec(), rows)};
  }
}

std::int64_t Rollout::first_id() const {
  return cursor_.rollouts * static_cast<std::int64_t>(steps() * envs());
}

std::size_t Rollout::updates_left() const {
  const std::size_t period =
      options_.minibatches * (options_.refresh_targets ? 1 : options_.epochs);
  return period - cursor_.position % period;
}

void Rollout::Start() {
  is_started_ = true;
  for (const auto& writer : writers_) writer->Start();
}

bool Rollout::Await(Seconds timeout) {
  if (is_complete_) return true;
  for (const auto& writer : writers_) {
    if (!writer->AwaitFull(timeout)) return false;
  }
  if (joined_) JoinParts();
  Shuffle();
  return is_complete_ = true;
}

void Rollout::JoinParts() {
  const std::size_t width = writers_[0]->envs();
  for (std::size_t part = 0; part < writers_.size(); ++part) {
    const RolloutWriter& writer = *writers_[part];
    for (std::size_t step = 0; step < 2 * steps(); ++step) {
      const std::size_t to = step * envs() + part * width;
      joined_->windows.Write(to, writer.windows().columns(), step * width, width);
      if (step < steps()) joined_->items.Write(to, writer.items().columns(), step * width, width);
    }
  }
}

void Rollout::Shuffle() {
  Rng rng(Rng(options_.seed + static_cast<std::uint64_t>(cursor_.rollouts)).Bits());
  for (std::size_t epoch = 0; epoch < options_.epochs; ++epoch) {
    const std::span rows = std::span(order_).subspan(epoch * count(), count());
    std::iota(rows.begin(), rows.end(), 0);
    for (std::size_t i = 1; i < rows.size(); ++i) std::swap(rows[i], rows[rng.Below(i + 1)]);
  }
}

void Rollout::Advance() {
  Require(is_complete_, "the rollout is not complete");
  if (updates_left() == 1) has_targets = false;
  if (++cursor_.position < options_.epochs * options_.minibatches) return;
  const auto* const valid = reinterpret_cast<const std::uint8_t*>(items().Column<bool>("valid"));
  cursor_.steps += std::count(valid, valid + items().rows(), 1);
  ++cursor_.rollouts;
  cursor_.position = 0;
  is_started_ = is_complete_ = false;
  for (const auto& writer : writers_) writer->Close(0);
}

}  // namespace hucc
