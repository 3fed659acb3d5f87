#include "graph/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace hucc::graph {
namespace {

// Up to this length, counting the smaller keys of each key is quicker than sorting them, since it
// has no branches and takes several keys at a time.
constexpr std::int32_t kMaxCounted = 512;
constexpr std::int32_t kLanes = 4;
using Lanes = std::int32_t __attribute__((vector_size(kLanes * sizeof(std::int32_t))));

// Returns an integer that is ordered as the float is.
std::int32_t KeyOf(float value) {
  if (std::isnan(value)) return std::numeric_limits<std::int32_t>::max();
  const auto magnitude = std::bit_cast<std::int32_t>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

// `keys` has room for whole lanes.
void OrderByCounting(const std::int32_t* keys, std::int32_t count, std::int32_t* order) {
  for (std::int32_t first = 0; first < count; first += kLanes) {
    const Lanes own{keys[first], keys[first + 1], keys[first + 2], keys[first + 3]};
    const Lanes places = Lanes{0, 1, 2, 3} + first;
    const std::int32_t end = std::min(first + kLanes, count);
    Lanes ranks = Lanes{} + first;  // a true comparison is -1
    for (std::int32_t i = 0; i < first; ++i) ranks += keys[i] > own;
    for (std::int32_t i = first; i < end; ++i) {
      ranks -= (keys[i] < own) | ((keys[i] == own) & (i < places));
    }
    for (std::int32_t i = end; i < count; ++i) ranks -= keys[i] < own;
    for (std::int32_t i = first; i < end; ++i) order[ranks[i - first]] = i;
  }
}

}  // namespace

Operation ArgSort(const Array& indices, const Array& values, bool is_descending) {
  Require(indices.dtype == kDTypeOf<std::int64_t> && values.dtype == kDTypeOf<float> &&
              !values.shape.empty() && indices.shape == values.shape &&
              values.shape.back() < (1 << 30),
          "sorting needs float32 values, and int64 indices of their shape");
  const auto count = static_cast<std::int32_t>(values.shape.back());
  const std::int64_t index_step = indices.strides.back(), value_step = values.strides.back();
  std::array firsts{indices, values};
  for (Array& each : firsts) {
    each.shape.pop_back();
    each.strides.pop_back();
  }
  return [=, loop = RowLoop(firsts)] {
    std::vector<std::int32_t> keys(count + kLanes), order(count);
    loop.ForEachRow([&](const RowLoop::Pointers row) {
      for (std::int64_t slice = 0; slice < loop.length(); ++slice) {
        auto* const target = reinterpret_cast<std::int64_t*>(row[0] + slice * loop.step(0));
        const auto* const source = reinterpret_cast<const float*>(row[1] + slice * loop.step(1));
        for (std::int32_t i = 0; i < count; ++i) {
          keys[i] = KeyOf(source[i * value_step]) * (is_descending ? -1 : 1);
        }
        if (count <= kMaxCounted) {
          OrderByCounting(keys.data(), count, order.data());
        } else {
          std::iota(order.begin(), order.end(), 0);
          std::ranges::stable_sort(order, {}, [&](std::int32_t i) { return keys[i]; });
        }
        for (std::int32_t i = 0; i < count; ++i) target[i * index_step] = order[i];
      }
    });
  };
}

}  // namespace hucc::graph
