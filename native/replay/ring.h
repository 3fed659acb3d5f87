#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "core/batch.h"

namespace hucc {

// The newest `capacity` rows of an endless log. A row's id is its place in that log, so an id is
// never reused, and a row never changes.
//
// Threads: any may Append and Read at once. The lock covers only the cursors, and rows are copied
// outside it. A View pins its rows. The ring has spare slots, so a writer waits only for a View
// that lasts while all of those fill. Don't Append to a ring while holding its View.
class Ring {
 public:
  class View {
   public:
    View(const View&) = delete;
    View& operator=(const View&) = delete;
    ~View() { ring_.Unpin(first_); }

    // Ids in [first, end) are complete.
    std::int64_t first() const { return first_; }
    std::int64_t end() const { return end_; }
    // Also true of ids past the end, which are complete if their writer has said so.
    bool Pins(std::int64_t id) const { return id >= first_ && id - first_ < slots_; }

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

  Ring(Spec spec, std::size_t capacity);

  const Spec& spec() const { return storage_.spec(); }
  std::size_t capacity() const { return static_cast<std::size_t>(capacity_); }
  // Indexed by slot. Read only what a View pins.
  const Batch& storage() const { return storage_; }

  // Appends at most `capacity` rows under consecutive ids, and returns the first.
  std::int64_t Append(Inputs columns, std::size_t from, std::size_t rows);
  // Appends any number of rows.
  void AppendAll(Inputs columns, std::size_t rows);
  View Read();
  // Copies out what is left of the rows [first, end). Returns the id of the first row copied too.
  std::pair<std::int64_t, Batch> Copy(std::int64_t first, std::int64_t end);
  // Empties the ring and gives the next row this id, to restore a checkpoint.
  void RestartAt(std::int64_t id);

  // Calls visit(slot, count, done) on the one or two runs of slots that hold ids [first, end).
  template <typename Visit>
  void ForEachRun(std::int64_t first, std::int64_t end, Visit visit) const {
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
  std::vector<std::int64_t> writing_;  // first ids of appends under way, ascending
  std::vector<std::int64_t> pinned_;   // first ids of views, ascending
};

}  // namespace hucc
