#pragma once

#include <cstdlib>
#include <memory>
#include <span>

#include "core/spec.h"

namespace hucc {

// Borrowed rows: one pointer a field, in the order of a Spec that both sides know.
using Inputs = std::span<const std::byte* const>;
using Outputs = std::span<std::byte* const>;

// Rows that follow a Spec: a contiguous, zeroed, cache-aligned column a field. Pages take no
// memory until they are written. Columns never move.
// Threads: no locking; different rows may be written at once.
class Batch {
 public:
  Batch(Spec spec, std::size_t rows);

  const Spec& spec() const { return spec_; }
  std::size_t rows() const { return rows_; }
  std::size_t row_bytes(std::size_t field) const { return row_bytes_[field]; }

  Outputs columns() { return columns_; }
  Inputs columns() const { return {columns_.data(), columns_.size()}; }
  std::byte* At(std::size_t field, std::size_t row = 0) const {
    return columns_[field] + row * row_bytes_[field];
  }
  // Looks the column up by name and checks its type, so keep the result.
  template <typename T>
  T* Column(std::string name, std::vector<std::size_t> shape = {}) const {
    return reinterpret_cast<T*>(At(IndexOf(spec_, FieldOf<T>(std::move(name), std::move(shape)))));
  }

  // Copies `count` rows of every field, from row `from` of the source to row `to` of the target.
  void Write(std::size_t to, Inputs source, std::size_t from, std::size_t count);
  void Read(std::size_t from, Outputs target, std::size_t to, std::size_t count) const;

 private:
  struct Free {
    std::size_t mapped_bytes;  // 0 if it came from calloc
    void operator()(void* memory) const;
  };

  Spec spec_;
  std::size_t rows_;
  std::unique_ptr<void, Free> memory_;
  std::vector<std::byte*> columns_;
  std::vector<std::size_t> row_bytes_;
};

// The column of each wanted field, taken from the first of `sources` that has its name.
std::vector<const std::byte*> Select(const Spec& wanted,
                                     std::initializer_list<const Batch*> sources);

// target[i] = source[rows[i]], for rows of `row_bytes` each.
void Gather(std::byte* target, const std::byte* source, std::size_t row_bytes,
            std::span<const std::size_t> rows);

template <typename T>
const std::byte* AsBytes(const T* values) {
  return reinterpret_cast<const std::byte*>(values);
}

}  // namespace hucc
