#include <cstring>
#include <stdexcept>

#include "graph/operations.h"

namespace hucc::graph {
namespace {

// The axis of a table that is indexed.
struct IndexedAxis {
  std::int64_t size, step;
  std::string origin;

  // Returns the offset in bytes of the index at `address`.
  std::int64_t Offset(const std::byte* address) const {
    const std::int64_t index = *reinterpret_cast<const std::int64_t*>(address);
    if (index < 0 || index >= size) [[unlikely]] {
      throw std::invalid_argument("index " + std::to_string(index) + " is out of range for an " +
                                  "axis of size " + std::to_string(size) + ", in " + origin);
    }
    return index * step;
  }
};

// Calls apply(value, table_entry) for each element. The loop's arrays are values, table, indices.
template <typename T, typename Apply>
Operation ForEachIndexed(RowLoop loop, IndexedAxis axis, Apply apply) {
  return [=] {
    const std::int64_t length = loop.length();
    const std::array steps{loop.step(0), loop.step(1), loop.step(2)};
    const bool takes_whole_rows = steps == std::array<std::int64_t, 3>{sizeof(T), sizeof(T), 0};
    loop.ForEachRow([&](const RowLoop::Pointers row) {
      if (takes_whole_rows) {
        T* const entries = reinterpret_cast<T*>(row[1] + axis.Offset(row[2]));
        for (std::int64_t i = 0; i < length; ++i)
          apply(reinterpret_cast<T*>(row[0])[i], entries[i]);
        return;
      }
      for (std::int64_t i = 0; i < length; ++i) {
        apply(*reinterpret_cast<T*>(row[0] + i * steps[0]),
              *reinterpret_cast<T*>(row[1] + i * steps[1] + axis.Offset(row[2] + i * steps[2])));
      }
    });
  };
}

template <typename T>
Operation IndexAs(Indexing indexing, RowLoop loop, IndexedAxis axis) {
  if (indexing == Indexing::kGather) {
    return ForEachIndexed<T>(loop, axis, [](T& value, T entry) { value = entry; });
  }
  if (indexing == Indexing::kScatter) {
    return ForEachIndexed<T>(loop, axis, [](T value, T& entry) { entry = value; });
  }
  return ForEachIndexed<T>(loop, axis,
                           [](T value, T& entry) { entry = static_cast<T>(entry + value); });
}

}  // namespace

Operation Index(Indexing indexing, const Array& values, const Array& table, const Array& indices,
                std::string origin) {
  Require(!table.shape.empty() && table.dtype == values.dtype &&
              indices.dtype == kDTypeOf<std::int64_t>,
          "indexing needs int64 indices, and a table with the values' dtype");
  const auto bytes = static_cast<std::int64_t>(table.dtype.bytes);
  const IndexedAxis axis{table.shape.back(), table.strides.back() * bytes, std::move(origin)};
  Array first_entries = table;
  first_entries.shape.pop_back();
  first_entries.strides.pop_back();
  const RowLoop loop(std::array{values, first_entries, indices});
  if (table.dtype == kDTypeOf<float>) return IndexAs<float>(indexing, loop, axis);
  if (table.dtype == kDTypeOf<std::int64_t>) return IndexAs<std::uint64_t>(indexing, loop, axis);
  Require(bytes == 1 && indexing != Indexing::kScatterAdd,
          "a program cannot index the dtype " + table.dtype.name());
  return IndexAs<std::uint8_t>(indexing, loop, axis);
}

}  // namespace hucc::graph
