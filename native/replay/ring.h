#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "core/batch.h"

namespace hucc {

// A ring buffer that keeps the newest `capacity` rows of an append-only log. A row's id is its
// position in that log, so ids are never reused and rows never change. A row's slot is its position
// in storage().
//
// Threads: any number of threads may call Append and Read at once. The lock protects only the
// cursors, and rows are copied outside it. A View pins its rows, so that they are not overwritten.
// The ring has spare slots, so a writer blocks only if a View stays alive while all of those fill
// up. A thread must not append to a ring while it holds a View of that ring.
class Ring {
 public:
  // Pins a range of rows for reading until it is destroyed.
  class View {
   public:
    View(const View&) = delete;
    View& operator=(const View&) = delete;
    ~View() { ring_.Unpin(first_); }

    // The rows with ids in [first, end) are fully written.
    std::int64_t first() const { return first_; }
    std::int64_t end() const { return end_; }
    // Returns whether this row is protected from being overwritten. That includes ids at or beyond
    // end(), which are safe to read only if their writer is known to have finished them.
    bool IsPinned(std::int64_t id) const { return id >= first_ && id - first_ < slots_; }

    std::size_t SlotOf(std::int64_t id) const {
      const std::int64_t slot = first_slot_ + (id - first_);
      return static_cast<std::size_t>(slot < slots_ ? slot : slot - slots_);
    }
    std::int64_t IdAt(std::size_t slot) const {
      const std::int64_t offset = static_cast<std::int64_t>(slot) - first_slot_;
      return first_ + (offset < 0 ? offset + slots_ : offset);
    }

   private:
    friend class Ring;
    View(Ring& ring, std::int64_t first, std::int64_t end)
        : ring_(ring), slots_(ring.slots_), first_(first), end_(end), first_slot_(first % slots_) {}

    Ring& ring_;
    const std::int64_t slots_, first_, end_, first_slot_;
  };

  // Throws std::invalid_argument if `capacity` is 0.
  Ring(Spec spec, std::size_t capacity);

  const Spec& spec() const { return storage_.spec(); }
  std::size_t capacity() const { return static_cast<std::size_t>(capacity_); }
  // Returns the rows, indexed by slot. Read only the rows that a View pins.
  const Batch& storage() const { return storage_; }

  // Appends `rows` rows of `columns`, starting at row `from`. They get consecutive ids, and the
  // first id is returned. Throws std::invalid_argument if `rows` exceeds the capacity.
  std::int64_t Append(Inputs columns, std::size_t from, std::size_t rows);
  // Appends any number of rows.
  void AppendAll(Inputs columns, std::size_t rows);
  View Read();
  // Copies the rows with ids in [first, end) that are still stored. Returns the id of the first
  // copied row, and the rows.
  std::pair<std::int64_t, Batch> Copy(std::int64_t first, std::int64_t end);
  // Makes `id` the id of the next row, in order to restore a checkpoint. Throws
  // std::invalid_argument if the ring has been written to, a View is alive, or `id` is out of
  // range.
  void RestartAt(std::int64_t id);

  // Calls visit(slot, count, done) for each of the one or two contiguous ranges of slots that hold
  // the ids [first, end). `done` is the number of rows that were already visited.
  template <typename Visit>
  void ForEachSegment(std::int64_t first, std::int64_t end, Visit visit) const {
    for (std::int64_t id = first; id < end;) {
      const std::int64_t slot = id % slots_;
      const std::int64_t count = std::min(end - id, slots_ - slot);
      visit(static_cast<std::size_t>(slot), static_cast<std::size_t>(count),
            static_cast<std::size_t>(id - first));
      id += count;
    }
  }

 private:
  std::int64_t Committed() const { return writing_.empty() ? reserved_ : writing_.front(); }
  void Unpin(std::int64_t id);

  const std::int64_t capacity_;
  const std::int64_t slots_;
  Batch storage_;

  std::mutex mutex_;
  std::condition_variable released_;
  std::int64_t origin_ = 0;
  std::int64_t reserved_ = 0;
  std::vector<std::int64_t> writing_;  // the first id of each append in progress, ascending
  std::vector<std::int64_t> pinned_;   // the first id of each View, ascending
};

}  // namespace hucc
