// A Spec is a list of named fields, each with a dtype and a shape. Every buffer is described by a
// Spec, so the core does not depend on any particular algorithm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hucc {

struct DType {
  enum class Kind : std::uint8_t { kBool, kInt, kUInt, kFloat };
  Kind kind;
  std::size_t bytes;

  // Parses a NumPy dtype name, such as "bool", "uint8" or "float32". Throws std::invalid_argument
  // if the dtype is not supported.
  static DType Named(std::string_view name);
  std::string name() const;
  bool operator==(const DType&) const = default;
};

template <typename T>
constexpr DType kDTypeOf{std::is_same_v<T, bool>       ? DType::Kind::kBool
                         : std::is_floating_point_v<T> ? DType::Kind::kFloat
                         : std::is_signed_v<T>         ? DType::Kind::kInt
                                                       : DType::Kind::kUInt,
                         sizeof(T)};

struct Field {
  std::string name;
  DType dtype;
  std::vector<std::size_t> shape;  // the shape of one row, without the batch axis

  std::size_t elements() const;
  std::size_t bytes() const;
  // Formats the field for error messages, as in "'obs' (float32 [4])".
  std::string Describe() const;
  bool operator==(const Field&) const = default;
};

using Spec = std::vector<Field>;

template <typename T>
Field FieldOf(std::string name, std::vector<std::size_t> shape = {}) {
  return {std::move(name), kDTypeOf<T>, std::move(shape)};
}

// Returns the index of the field with this name, or nullopt if there is none.
std::optional<std::size_t> Find(const Spec& spec, std::string_view name);
// Returns the index of the field with the same name, dtype and shape. Throws std::invalid_argument
// if there is none.
std::size_t IndexOf(const Spec& spec, const Field& field);
// Concatenates two specs. Throws std::invalid_argument if a field name would appear twice.
Spec Join(Spec first, const Spec& second);
// Prepends `prefix` to every field's name.
Spec WithPrefix(std::string_view prefix, Spec spec);
// Adds a leading axis of length `size` to every field.
Spec WithAxis(std::size_t size, Spec spec);

// Throws std::invalid_argument unless `condition` holds.
void Require(bool condition, std::string_view message);
// Returns a * b. Throws std::length_error if that exceeds 2^46 (64 TiB, as a number of bytes).
std::size_t CheckedProduct(std::size_t a, std::size_t b);

}  // namespace hucc
