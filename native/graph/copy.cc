#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "graph/operations.h"

namespace hucc::graph {
namespace {

using std::int64_t;

// A bool's byte, which unlike a C++ bool may hold any value.
enum class Flag : std::uint8_t {};

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Flag>) {
    return static_cast<To>(value != Flag{});
  } else if constexpr (std::is_same_v<To, Flag>) {
    return Flag{value != 0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    const bool fits = value > From{-0x1p63} && value < From{0x1p63};
    return static_cast<To>(fits ? static_cast<int64_t>(value)
                                : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(value);
  }
}

template <typename To, typename From>
void CopyRow(std::byte* target, int64_t target_step, const std::byte* source, int64_t source_step,
             int64_t count) {
  auto* const to = reinterpret_cast<To*>(target);
  const auto* const from = reinterpret_cast<const From*>(source);
  const int64_t to_stride = target_step / int64_t{sizeof(To)};
  const int64_t from_stride = source_step / int64_t{sizeof(From)};
  if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, Convert<To>(*from));
  } else if (to_stride != 1 || from_stride != 1) {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = Convert<To>(from[i * from_stride]);
  } else if constexpr (std::is_same_v<To, From>) {
    std::memmove(to, from, count * sizeof(To));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = Convert<To>(from[i]);
  }
}

// Calls visit(T{}) with the C++ type T that holds this dtype.
template <typename Visit>
void VisitType(DType dtype, Visit visit) {
  if (dtype == kDTypeOf<bool>) return visit(Flag{});
  const auto any_of = [&](auto... types) {
    return ((dtype == kDTypeOf<decltype(types)> && (visit(types), true)) || ...);
  };
  Require(any_of(float{}, double{}, int64_t{}, std::int32_t{}, std::int16_t{}, std::int8_t{},
                 std::uint8_t{}),
          "a program cannot copy the dtype " + dtype.name());
}

// Returns the arrays with their axes in the target's order in memory, merged where both allow it.
std::array<Array, 2> Merged(const Array& target, const Array& source) {
  std::vector<std::size_t> axes(target.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](std::size_t axis) { return target.shape[axis] == 1; });
  std::ranges::stable_sort(axes, {}, [&](std::size_t axis) { return target.strides[axis]; });
  Array to{target.data, target.dtype, {}, {}}, from{source.data, source.dtype, {}, {}};
  for (const std::size_t axis : axes) {
    if (!to.shape.empty() && target.strides[axis] == to.strides.back() * to.shape.back() &&
        source.strides[axis] == from.strides.back() * to.shape.back()) {
      to.shape.back() *= target.shape[axis];
      continue;
    }
    to.shape.push_back(target.shape[axis]);
    to.strides.push_back(target.strides[axis]);
    from.strides.push_back(source.strides[axis]);
  }
  from.shape = to.shape;
  return {to, from};
}

// Turns a stack of this many frames channels-last. The compiler vectorises it.
template <int64_t kFrames, typename T>
void Interleave(T* __restrict target, const T* __restrict source, int64_t stride, int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int64_t frame = 0; frame < kFrames; ++frame) {
      target[i * kFrames + frame] = source[frame * stride + i];
    }
  }
}

// Returns a quick copy for arrays whose adjacent elements lie along different axes, or else null.
Operation TransposingCopy(const Array& target, const Array& source, const Kernels& kernels) {
  auto [to, from] = Merged(target, source);
  const auto axis = std::ranges::find(from.strides, 1) - from.strides.begin();
  if (to.dtype != from.dtype || axis == 0 || axis == std::ssize(to.shape) || to.strides[0] != 1) {
    return nullptr;
  }
  const int64_t rows = to.shape[axis], columns = to.shape[0];
  const int64_t to_stride = to.strides[axis], from_stride = from.strides[0];
  to.shape[0] = to.shape[axis] = from.shape[0] = from.shape[axis] = 1;
  const auto for_each_matrix = [loop = RowLoop(std::array{to, from})]<typename T>(T, auto copy) {
    return Operation([=] {
      loop.ForEachRow([&](const RowLoop::Pointers& at) {
        for (int64_t i = 0; i < loop.length(); ++i) {
          copy(reinterpret_cast<T*>(at[0] + i * loop.step(0)),
               reinterpret_cast<const T*>(at[1] + i * loop.step(1)));
        }
      });
    });
  };
  const bool are_floats = to.dtype == kDTypeOf<float>;
  if (columns == 4 && to_stride == 4 && (are_floats || to.dtype.bytes == 1)) {
    const auto interleave = [=](auto* a, auto* b) { Interleave<4>(a, b, from_stride, rows); };
    return are_floats ? for_each_matrix(float{}, interleave)
                      : for_each_matrix(std::uint8_t{}, interleave);
  }
  if (!are_floats || std::min(rows, columns) < 3 || rows * columns < 32) return nullptr;
  return for_each_matrix(float{}, [=, &images = ImageKernelsOf(kernels)](float* a, const float* b) {
    images.transpose(a, to_stride, b, from_stride, rows, columns);
  });
}

Operation CopyOnOneThread(const Array& target, const Array& source, const Kernels& kernels) {
  const RowLoop loop(std::array{target, source});
  if (Operation copy = TransposingCopy(target, source, kernels)) return copy;
  decltype(&CopyRow<float, float>) copy_row = nullptr;
  VisitType(target.dtype, [&]<typename To>(To) {
    VisitType(source.dtype, [&]<typename From>(From) { copy_row = CopyRow<To, From>; });
  });
  return [=] {
    loop.ForEachRow([&](const RowLoop::Pointers& row) {
      copy_row(row[0], loop.step(0), row[1], loop.step(1), loop.length());
    });
  };
}

}  // namespace

Operation Copy(const Array& target, const Array& source, const Kernels& kernels,
               std::shared_ptr<ThreadPool> thread_pool) {
  Require(target.shape == source.shape, "an operation's arrays must have one shape");
  const auto axis = std::ranges::max_element(target.strides) - target.strides.begin();
  if (target.shape.empty() || target.strides[axis] == 0)
    return CopyOnOneThread(target, source, kernels);
  const int64_t elements =
      std::reduce(target.shape.begin(), target.shape.end(), int64_t{1}, std::multiplies());
  return InParts(target.shape[axis], elements, thread_pool, [&](int64_t first, int64_t end) {
    const auto narrowed = [&](Array array) {
      array.data += first * array.strides[axis] * array.dtype.bytes;
      array.shape[axis] = end - first;
      return array;
    };
    return CopyOnOneThread(narrowed(target), narrowed(source), kernels);
  });
}

Operation InParts(int64_t count, int64_t elements, std::shared_ptr<ThreadPool> thread_pool,
                  const std::function<Operation(int64_t, int64_t)>& part) {
  constexpr int64_t kMinShare = 1 << 16;
  const int64_t parts =
      std::min({count, elements / kMinShare, static_cast<int64_t>(thread_pool->size())});
  if (parts < 2) return part(0, count);
  std::vector<Operation> operations;
  for (int64_t i = 0; i < parts; ++i)
    operations.push_back(part(count * i / parts, count * (i + 1) / parts));
  return [=] { thread_pool->Run(operations.size(), [&](std::size_t i) { operations[i](); }); };
}

}  // namespace hucc::graph
