#include "core/spec.h"

#include <stdexcept>

namespace hucc {

DType DType::Named(std::string_view name) {
  for (Kind kind : {Kind::kBool, Kind::kInt, Kind::kUInt, Kind::kFloat}) {
    for (std::size_t bytes : {1u, 2u, 4u, 8u}) {
      if (kind == Kind::kFloat && bytes == 1) continue;
      if (const DType dtype{kind, bytes}; dtype.name() == name) return dtype;
    }
  }
  throw std::invalid_argument("dtype " + std::string(name) +
                              " is not supported: use bool, an integer or a float");
}

std::string DType::name() const {
  if (kind == Kind::kBool) return "bool";
  const std::string stem = kind == Kind::kInt ? "int" : kind == Kind::kUInt ? "uint" : "float";
  return stem + std::to_string(8 * bytes);
}

std::size_t Field::elements() const {
  std::size_t count = 1;
  for (std::size_t extent : shape) count = CheckedProduct(count, extent);
  return count;
}

std::size_t Field::bytes() const { return CheckedProduct(elements(), dtype.bytes); }

std::string Field::Describe() const {
  std::string text = "'" + name + "' (" + dtype.name() + " [";
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(shape[i]);
  }
  return text + "])";
}

std::optional<std::size_t> Find(const Spec& spec, std::string_view name) {
  for (std::size_t i = 0; i < spec.size(); ++i) {
    if (spec[i].name == name) return i;
  }
  return std::nullopt;
}

std::size_t IndexOf(const Spec& spec, const Field& field) {
  const auto index = Find(spec, field.name);
  if (!index) throw std::invalid_argument("the field " + field.Describe() + " is missing");
  if (spec[*index] != field) {
    throw std::invalid_argument("expected the field " + field.Describe() + ", found " +
                                spec[*index].Describe());
  }
  return *index;
}

Spec Join(Spec first, const Spec& second) {
  for (const Field& field : second) {
    if (Find(first, field.name)) {
      throw std::invalid_argument("two fields are named '" + field.name + "'");
    }
    first.push_back(field);
  }
  return first;
}

Spec WithPrefix(std::string_view prefix, Spec spec) {
  for (Field& field : spec) field.name = std::string(prefix) + field.name;
  return spec;
}

Spec WithAxis(std::size_t size, Spec spec) {
  for (Field& field : spec) field.shape.insert(field.shape.begin(), size);
  return spec;
}

void Require(bool condition, std::string_view message) {
  if (!condition) throw std::invalid_argument(std::string(message));
}

std::size_t CheckedProduct(std::size_t a, std::size_t b) {
  constexpr std::size_t kMaxProduct = std::size_t{1} << 46;
  std::size_t product;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxProduct) {
    throw std::length_error("a buffer would be larger than 64 TiB");
  }
  return product;
}

}  // namespace hucc
