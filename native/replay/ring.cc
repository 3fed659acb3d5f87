#include "replay/ring.h"

#include <algorithm>

namespace hucc {
namespace {

std::int64_t CheckedCapacity(std::size_t capacity) {
  Require(capacity > 0, "capacity must be at least 1");
  return static_cast<std::int64_t>(CheckedProduct(capacity, 1));
}

std::int64_t SpareSlots(std::int64_t capacity) {
  return std::max(capacity / 64, std::min<std::int64_t>(capacity, 1024));
}

}  // namespace

Ring::Ring(Spec spec, std::size_t capacity)
    : capacity_(CheckedCapacity(capacity)),
      slots_(capacity_ + SpareSlots(capacity_)),
      storage_(std::move(spec), static_cast<std::size_t>(slots_)) {}

std::int64_t Ring::Append(Inputs columns, std::size_t from, std::size_t rows) {
  Require(rows <= capacity(), "cannot append more rows at once than the replay's capacity");
  std::unique_lock lock(mutex_);
  const std::int64_t first = reserved_;
  if (rows == 0) return first;
  const std::int64_t end = reserved_ += static_cast<std::int64_t>(rows);
  writing_.push_back(first);
  released_.wait(lock, [&] {
    return end - slots_ <= writing_.front() && (pinned_.empty() || end - slots_ <= pinned_.front());
  });

  lock.unlock();
  ForEachSegment(first, end, [&](std::size_t slot, std::size_t count, std::size_t done) {
    storage_.Write(slot, columns, from + done, count);
  });
  lock.lock();

  writing_.erase(std::ranges::find(writing_, first));
  released_.notify_all();
  return first;
}

void Ring::AppendAll(Inputs columns, std::size_t rows) {
  for (std::size_t from = 0; from < rows; from += capacity()) {
    Append(columns, from, std::min(capacity(), rows - from));
  }
}

Ring::View Ring::Read() {
  std::unique_lock lock(mutex_);
  // If an append in progress hides every stored row, wait for it instead of returning an empty
  // view.
  released_.wait(lock, [&] {
    return writing_.empty() || std::max(origin_, reserved_ - slots_) < writing_.front();
  });
  const std::int64_t first = std::max({origin_, Committed() - capacity_, reserved_ - slots_});
  pinned_.push_back(first);
  return View(*this, first, Committed());
}

void Ring::Unpin(std::int64_t id) {
  const std::lock_guard lock(mutex_);
  pinned_.erase(std::ranges::find(pinned_, id));
  released_.notify_all();
}

std::pair<std::int64_t, Batch> Ring::Copy(std::int64_t first, std::int64_t end) {
  const View view = Read();
  first = std::clamp(first, view.first(), view.end());
  end = std::clamp(end, first, view.end());
  Batch rows(spec(), static_cast<std::size_t>(end - first));
  ForEachSegment(first, end, [&](std::size_t slot, std::size_t count, std::size_t done) {
    storage_.Read(slot, rows.columns(), done, count);
  });
  return {first, std::move(rows)};
}

void Ring::RestartAt(std::int64_t id) {
  const std::lock_guard lock(mutex_);
  Require(id >= 0 && id < std::int64_t{1} << 62, "a row id is out of range");
  Require(reserved_ == origin_ && pinned_.empty(), "only an unused replay can be restored");
  origin_ = reserved_ = id;
}

}  // namespace hucc
