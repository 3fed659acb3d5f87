#pragma once

#include "core/batch.h"

namespace hucc {

// Writable views of all the state that an object needs in order to resume from a checkpoint. Saving
// copies out of the views and restoring copies into them, so each object lists its state only once.
// The names, dtypes and shapes are part of the checkpoint format.
// Threads: the views are valid while the object lives. Use them only while no thread is running it.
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

  // Adds each column of `batch`, named `prefix` + the field's name, with shape [rows, ...].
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
