// What crosses between Python and the core: fields, NumPy arrays, and calls back into Python.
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

// A time limit is a float in Python. One too long for the clock is cut to a year.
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
using Fields = nb::typed<nb::dict, nb::str, nb::any>;  // name -> (shape, NumPy's name of a dtype)
using Arrays = nb::typed<nb::dict, nb::str, nb::any>;  // name -> array
using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <typename T>
using Matrix = nb::ndarray<const T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// What Python adds to a counter, which must not overflow.
inline std::int64_t Tally(std::int64_t count) {
  constexpr std::int64_t kMost = std::int64_t{1} << 53;
  Require(-kMost < count && count < kMost, "a count is out of range");
  return count;
}

Spec ToSpec(const Fields& fields);
// From fields that hold exactly one.
Field ToField(const Fields& fields);

// Python's arrays, checked against a spec and kept alive. Destroy with the GIL held.
struct Borrowed {
  std::vector<AnyArray> arrays;
  std::vector<const std::byte*> columns;
  std::size_t rows = 0;
};
// Each array is [rows, field's shape...].
Borrowed BorrowRows(const Spec& spec, const Arrays& arrays);
// Each array has just its field's shape.
Borrowed BorrowOne(const Spec& spec, const Arrays& arrays);
Batch CopyRows(const Arrays& arrays, std::size_t rows);

// An object that keeps C++ memory alive for as long as an array views it.
nb::capsule Owner(std::shared_ptr<const void> memory);
// Views, not copies, of shape [leading..., field's shape...].
Arrays View(const Batch& batch, const std::vector<std::size_t>& leading, nb::handle owner);
Arrays View(const StateViews& state, nb::handle owner);
template <typename Stateful>
Arrays ViewState(Stateful& self) {
  StateViews state;
  self.ListState(state);
  return View(state, nb::find(self));
}
// Hands a whole batch over to Python.
Arrays Release(Batch batch);

template <typename Call>
auto WithoutGil(Call call) {
  const nb::gil_scoped_release released;
  return call();
}

// A Python callable that any thread may call, copy or drop without holding the GIL.
class Callback {
 public:
  explicit Callback(nb::callable function);
  // Runs `call` with the GIL held.
  void operator()(const std::function<void(const nb::callable&)>& call) const;

 private:
  std::shared_ptr<nb::callable> function_;
};

void BindReplay(nb::module_& module);
void BindInference(nb::module_& module);
void BindBackprop(nb::module_& module);
void BindEnvs(nb::module_& module);
void BindThreads(nb::module_& module);
void BindActors(nb::module_& module);
void BindGames(nb::module_& module);
void BindForest(nb::module_& module);

}  // namespace hucc::bindings
