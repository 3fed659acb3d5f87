#include <algorithm>
#include <cstring>
#include <limits>

#include "graph/operations.h"

namespace hucc::graph {
namespace {

using std::int64_t;

int64_t Divisor(int64_t value) {
  Require(value != 0, "an integer was divided by zero");
  return value;
}

void MapIntegers(Function function, const RowLoop& loop) {
  const auto with = [&](auto apply) {
    const std::array steps{loop.step(0), loop.step(1), loop.step(2), loop.step(3)};
    loop.ForEachRow([&, length = loop.length()](RowLoop::Pointers at) {
      const auto element = [&](int array) { return reinterpret_cast<int64_t*>(at[array]); };
      for (int64_t i = 0;;) {
        *element(0) = static_cast<int64_t>(apply(*element(1), *element(2), *element(3)));
        if (++i == length) break;
        for (std::size_t array = 0; array < at.size(); ++array) at[array] += steps[array];
      }
    });
  };
  using Wrapping = std::uint64_t;  // overflow wraps around, as it does in torch
#define HUCC_INTEGERS(name, type, expression) \
  case Function::name:                        \
    return with([](type a, [[maybe_unused]] type b, [[maybe_unused]] type c) { return expression; })
  switch (function) {
    HUCC_INTEGERS(kAdd, Wrapping, a + b);
    HUCC_INTEGERS(kSubtract, Wrapping, a - b);
    HUCC_INTEGERS(kMultiply, Wrapping, a * b);
    HUCC_INTEGERS(kAddProduct, Wrapping, a + b * c);
    HUCC_INTEGERS(kMaximum, int64_t, std::max(a, b));
    HUCC_INTEGERS(kMinimum, int64_t, std::min(a, b));
    HUCC_INTEGERS(kLess, int64_t, a < b);
    HUCC_INTEGERS(kLessEqual, int64_t, a <= b);
    HUCC_INTEGERS(kEqual, int64_t, a == b);
    HUCC_INTEGERS(kNotEqual, int64_t, a != b);
    HUCC_INTEGERS(kWhere, int64_t, a ? b : c);
    HUCC_INTEGERS(kAbs, int64_t, a < 0 ? -Wrapping(a) : Wrapping(a));
    HUCC_INTEGERS(kDivide, int64_t, b == -1 ? -Wrapping(a) : Wrapping(a / Divisor(b)));
    HUCC_INTEGERS(kRemainder, int64_t, b == -1 ? 0 : a % Divisor(b));
    HUCC_INTEGERS(kBitAnd, int64_t, a& b);
    HUCC_INTEGERS(kBitOr, int64_t, a | b);
    HUCC_INTEGERS(kBitXor, int64_t, a ^ b);
    default:
      return;
  }
}

// Returns whether the arrays are all float32. Throws unless they are that, or all int64.
bool AreFloats(std::span<const Array> arrays) {
  const DType dtype = arrays[0].dtype;
  Require((dtype == kDTypeOf<float> || dtype == kDTypeOf<int64_t>) &&
              std::ranges::all_of(arrays, [&](const Array& each) { return each.dtype == dtype; }),
          "arithmetic needs arrays that are all float32 or all int64");
  return dtype == kDTypeOf<float>;
}

}  // namespace

Operation Map(Function function, const std::vector<Array>& arrays, const Kernels& kernels,
              std::shared_ptr<ThreadPool> thread_pool) {
  Require(arrays.size() > 1 && arrays.size() <= 4, "a function needs an output and 1 to 3 inputs");
  if (AreFloats(arrays)) {
    const auto slot = [&](std::size_t i) { return std::uint8_t(i < arrays.size() ? i : 1); };
    return MapFloats({{function, 0, 1, slot(2), slot(3)}}, arrays, kernels, thread_pool);
  }
  Require(function <= Function::kBitXor, "that function does not take integers");
  return [function, loop = RowLoop(arrays)] { MapIntegers(function, loop); };
}

Operation Accumulate(Function function, const Array& totals, const Array& values,
                     const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool) {
  using enum Function;
  Require(function == kAdd || function == kMultiply || function == kMaximum || function == kMinimum,
          "that function cannot accumulate");
  const std::vector arrays{totals, values};
  if (AreFloats(arrays)) return MapFloats({{function, 0, 0, 1, 1}}, arrays, kernels, thread_pool);
  return Map(function, {totals, totals, values}, kernels, thread_pool);
}

Operation Check(const Array& conditions, std::string message) {
  Require(conditions.dtype == kDTypeOf<bool>, "conditions must be bools");
  return [loop = RowLoop({&conditions, 1}), message = std::move(message)] {
    bool holds = true;
    loop.ForEachRow([&](const RowLoop::Pointers& row) {
      for (int64_t i = 0; i < loop.length(); ++i) holds &= row[0][i * loop.step(0)] != std::byte{};
    });
    Require(holds, message);
  };
}

}  // namespace hucc::graph
