// Conversions between Python and the core, for specs, NumPy arrays and Python callbacks. The
// functions here need the GIL unless noted otherwise.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>

#include "core/state.h"
#include "core/worker.h"

// Converts a non-negative Python float to Seconds. Durations are capped at one year, so that they
// cannot overflow the clock.
template <>
struct nanobind::detail::type_caster<hucc::Seconds> {
  NB_TYPE_CASTER(hucc::Seconds, const_name("float"))

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    double seconds = 0;
    if (!try_cast(source, seconds) || !(seconds >= 0)) return false;
    value = hucc::Seconds{std::min(seconds, 365 * 86400.0)};
    return true;
  }
};

namespace hucc::bindings {

namespace nb = nanobind;
using namespace nb::literals;

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;
using Fields = nb::typed<nb::dict, nb::str, nb::any>;  // name -> (shape, NumPy dtype name)
using Arrays = nb::typed<nb::dict, nb::str, nb::any>;  // name -> array
using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <typename T>
using Matrix = nb::ndarray<const T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// Validates an amount that Python adds to a counter, so that the counter does not overflow. Throws
// std::invalid_argument if it is out of range.
inline std::int64_t CheckedCount(std::int64_t count) {
  constexpr std::int64_t kMaxCount = std::int64_t{1} << 53;
  Require(-kMaxCount < count && count < kMaxCount, "a count is out of range");
  return count;
}

// Throws std::invalid_argument if an entry is malformed or its dtype is not supported.
Spec ToSpec(const Fields& fields);
// Like ToSpec, but `fields` must have exactly one entry.
Field ToField(const Fields& fields);

// References to Python arrays that have been checked against a spec. Destroy this with the GIL
// held.
struct Borrowed {
  std::vector<AnyArray> arrays;
  std::vector<const std::byte*> columns;
  std::size_t rows = 0;
};
// Borrows an array of shape [rows, field shape...] for each field. Throws std::invalid_argument if
// an array is missing or has the wrong dtype or shape.
Borrowed BorrowRows(const Spec& spec, const Arrays& arrays);
// Like BorrowRows, but the arrays have no batch axis.
Borrowed BorrowOne(const Spec& spec, const Arrays& arrays);
// Copies arrays of shape [rows, ...] into a new Batch, inferring the spec from them.
Batch CopyRows(const Arrays& arrays, std::size_t rows);

// Returns a Python object that keeps `memory` alive for as long as any array refers to it.
nb::capsule Owner(std::shared_ptr<const void> memory);
// Returns NumPy views of a batch's columns, with shapes [leading..., field shape...]. Each view
// holds a reference to `owner`.
Arrays View(const Batch& batch, const std::vector<std::size_t>& leading, nb::handle owner);
Arrays View(const StateViews& state, nb::handle owner);
// Returns writable NumPy views of an object's checkpoint state. They keep the object alive.
template <typename Stateful>
Arrays ViewState(Stateful& self) {
  StateViews state;
  self.ListState(state);
  return View(state, nb::find(self));
}
// Returns the batch's columns as NumPy arrays that own its memory, without copying.
Arrays MoveToPython(Batch batch);

// Runs `call` with the GIL released, and returns its result.
template <typename Call>
auto WithoutGil(Call call) {
  const nb::gil_scoped_release released;
  return call();
}

// Wraps a Python callable so that any thread may call, copy or destroy it without holding the GIL.
class Callback {
 public:
  explicit Callback(nb::callable function);
  // Acquires the GIL and runs call(function).
  void operator()(const std::function<void(const nb::callable&)>& call) const;

 private:
  std::shared_ptr<nb::callable> function_;
};

void BindReplay(nb::module_& module);
void BindInference(nb::module_& module);
void BindGraph(nb::module_& module);
void BindBurst(nb::module_& module);
void BindEnvs(nb::module_& module);
void BindThreads(nb::module_& module);
void BindActors(nb::module_& module);
void BindGames(nb::module_& module);
void BindForest(nb::module_& module);

}  // namespace hucc::bindings
