#pragma once

#include "core/batch.h"

namespace hucc {

// Writable views of all that an object must keep over a resume. Saving copies out of them and
// restoring copies in, so each object lists its state once. Names, dtypes and shapes are part of
// the checkpoint format.
// Threads: the views are valid while the object lives, and safe while no thread runs it.
class StateViews {
 public:
  struct View {
    Field field;
    std::byte* data;
  };

  template <typename T>
  void Add(std::string name, std::span<T> values) {
    views_.push_back({FieldOf<T>(std::move(name), {values.size()}),
                      reinterpret_cast<std::byte*>(values.data())});
  }

  template <typename T>
  void AddScalar(std::string name, T& value) {
    Add(std::move(name), std::span<T>(&value, 1));
  }

  void AddBatch(std::string_view prefix, Batch& batch) {
    std::size_t index = 0;
    for (Field& field : WithAxis(batch.rows(), WithPrefix(prefix, batch.spec()))) {
      views_.push_back({std::move(field), batch.At(index++)});
    }
  }

  const std::vector<View>& views() const { return views_; }

 private:
  std::vector<View> views_;
};

}  // namespace hucc
