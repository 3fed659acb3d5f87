#pragma once

#include <cstdlib>
#include <memory>
#include <span>

#include "core/spec.h"

namespace hucc {

// Non-owning pointers to the columns of some rows. There is one pointer per field, in the order of
// a Spec that the caller and the callee both know.
using Inputs = std::span<const std::byte* const>;
using Outputs = std::span<std::byte* const>;

// A table of rows with the fields of a Spec. Each field is stored as one contiguous,
// zero-initialized, cache-aligned column of shape [rows, field shape...]. Columns never move, and
// their pages use no physical memory until they are written.
// Threads: a Batch does no locking. Different threads may write different rows at the same time.
class Batch {
 public:
  // Throws std::length_error if a column would be too large, and std::bad_alloc if allocation
  // fails.
  Batch(Spec spec, std::size_t rows);

  const Spec& spec() const { return spec_; }
  std::size_t rows() const { return rows_; }
  std::size_t row_bytes(std::size_t field) const { return row_bytes_[field]; }

  Outputs columns() { return columns_; }
  Inputs columns() const { return {columns_.data(), columns_.size()}; }
  // Returns the address of `row` in the column with index `field`. Does not check bounds.
  std::byte* At(std::size_t field, std::size_t row = 0) const {
    return columns_[field] + row * row_bytes_[field];
  }
  // Returns the column with this name. Throws std::invalid_argument unless it exists and has dtype
  // T and this per-row shape. The lookup is slow, so callers should cache the result.
  template <typename T>
  T* Column(std::string name, std::vector<std::size_t> shape = {}) const {
    return reinterpret_cast<T*>(At(IndexOf(spec_, FieldOf<T>(std::move(name), std::move(shape)))));
  }

  // Write copies `count` rows of every field into this batch, and Read copies them out of it.
  // `from` is the first source row and `to` is the first target row. Neither checks bounds.
  void Write(std::size_t to, Inputs source, std::size_t from, std::size_t count);
  void Read(std::size_t from, Outputs target, std::size_t to, std::size_t count) const;

 private:
  struct Free {
    std::size_t mapped_bytes;  // 0 if the memory came from calloc instead of mmap
    void operator()(void* memory) const;
  };

  Spec spec_;
  std::size_t rows_;
  std::unique_ptr<void, Free> memory_;
  std::vector<std::byte*> columns_;
  std::vector<std::size_t> row_bytes_;
};

// Returns a column for each field of `wanted`, from the first of `sources` that has a field with
// that name. Throws std::invalid_argument if there is none, or if its dtype or shape differs.
std::vector<const std::byte*> Select(const Spec& wanted,
                                     std::initializer_list<const Batch*> sources);

// Sets target[i] = source[rows[i]] for each i, where a row is `row_bytes` long.
void Gather(std::byte* target, const std::byte* source, std::size_t row_bytes,
            std::span<const std::size_t> rows);

template <typename T>
const std::byte* AsBytes(const T* values) {
  return reinterpret_cast<const std::byte*>(values);
}

}  // namespace hucc
