// Named fields with a dtype and a shape. Every buffer follows a Spec, so the core knows no
// algorithm.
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

  // NumPy's names: "bool", "uint8", "float32", ...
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
  std::vector<std::size_t> shape;  // of one row

  std::size_t elements() const;
  std::size_t bytes() const;
  std::string Describe() const;
  bool operator==(const Field&) const = default;
};

using Spec = std::vector<Field>;

template <typename T>
Field FieldOf(std::string name, std::vector<std::size_t> shape = {}) {
  return {std::move(name), kDTypeOf<T>, std::move(shape)};
}

std::optional<std::size_t> Find(const Spec& spec, std::string_view name);
// The place of the field with this name, dtype and shape. Throws if there is none.
std::size_t IndexOf(const Spec& spec, const Field& field);
// Throws if the two share a name.
Spec Join(Spec first, const Spec& second);
Spec WithPrefix(std::string_view prefix, Spec spec);
// Gives every field a leading axis.
Spec WithAxis(std::size_t size, Spec spec);

// Throws std::invalid_argument unless `condition` holds.
void Require(bool condition, std::string_view message);
// Throws std::length_error where the product is more than any machine could hold.
std::size_t CheckedProduct(std::size_t a, std::size_t b);

}  // namespace hucc
