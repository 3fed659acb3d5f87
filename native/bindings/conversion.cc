#include "bindings/conversion.h"

#include <cxxabi.h>
#include <unistd.h>

namespace hucc::bindings {
namespace {

using Code = nb::dlpack::dtype_code;
constexpr Code kCodes[] = {Code::Bool, Code::Int, Code::UInt, Code::Float};  // by DType::Kind

nb::dlpack::dtype ToDlpack(DType dtype) {
  return {static_cast<std::uint8_t>(kCodes[static_cast<int>(dtype.kind)]),
          static_cast<std::uint8_t>(8 * dtype.bytes), 1};
}

// Returns a Field with the array's dtype and its full shape.
Field Describe(const std::string& name, const AnyArray& array) {
  for (int kind = 0; kind < std::ssize(kCodes); ++kind) {
    const DType dtype{static_cast<DType::Kind>(kind), array.itemsize()};
    if (ToDlpack(dtype) != array.dtype()) continue;
    return {name, dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  }
  throw std::invalid_argument("'" + name + "' must hold bools, integers or floats");
}

AnyArray ToArray(const std::string& name, nb::handle value) {
  AnyArray array;
  if (!nb::try_cast(value, array) || !array.is_valid()) {
    throw std::invalid_argument("'" + name + "' must be an array of numbers");
  }
  return array;
}

Borrowed Borrow(const Spec& spec, const Arrays& arrays, bool has_rows) {
  Borrowed borrowed;
  for (Field expected : spec) {
    if (!arrays.contains(expected.name.c_str())) {
      throw std::invalid_argument("the field " + expected.Describe() + " is missing");
    }
    AnyArray array = ToArray(expected.name, arrays[expected.name.c_str()]);
    if (has_rows) {
      if (borrowed.arrays.empty() && array.ndim() > 0) borrowed.rows = array.shape(0);
      expected.shape.insert(expected.shape.begin(), borrowed.rows);
    }
    IndexOf({Describe(expected.name, array)}, expected);
    borrowed.columns.push_back(static_cast<const std::byte*>(array.data()));
    borrowed.arrays.push_back(std::move(array));
  }
  return borrowed;
}

nb::object ViewOf(std::byte* data, const Field& field, std::vector<std::size_t> shape,
                  nb::handle owner) {
  shape.insert(shape.end(), field.shape.begin(), field.shape.end());
  return nb::cast(nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr,
                                         ToDlpack(field.dtype)),
                  nb::rv_policy::reference);
}

}  // namespace

Spec ToSpec(const Fields& fields) {
  Spec spec;
  for (const auto& [key, value] : fields) {
    std::string name;
    std::pair<std::vector<std::size_t>, std::string> layout;
    Require(
        nb::try_cast(key, name) && nb::try_cast(value, layout),
        "each field must map a name to a (shape, dtype) pair, such as 'obs': ((4,), 'float32')");
    spec.push_back({name, DType::Named(layout.second), layout.first});
  }
  return spec;
}

Field ToField(const Fields& fields) {
  Require(fields.size() == 1, "expected exactly one field");
  return ToSpec(fields)[0];
}

Borrowed BorrowRows(const Spec& spec, const Arrays& arrays) { return Borrow(spec, arrays, true); }
Borrowed BorrowOne(const Spec& spec, const Arrays& arrays) { return Borrow(spec, arrays, false); }

Batch CopyRows(const Arrays& arrays, std::size_t rows) {
  Spec spec;
  for (const auto& [key, value] : arrays) {
    const std::string name = nb::str(key).c_str();
    Field field = Describe(name, ToArray(name, value));
    Require(!field.shape.empty() && field.shape[0] == rows,
            "'" + name + "' must have " + std::to_string(rows) + " rows");
    field.shape.erase(field.shape.begin());
    spec.push_back(std::move(field));
  }
  Batch batch(spec, rows);
  batch.Write(0, BorrowRows(spec, arrays).columns, 0, rows);
  return batch;
}

nb::capsule Owner(std::shared_ptr<const void> memory) {
  using Pointer = std::shared_ptr<const void>;
  return nb::capsule(new Pointer(std::move(memory)),
                     [](void* pointer) noexcept { delete static_cast<Pointer*>(pointer); });
}

Arrays View(const Batch& batch, const std::vector<std::size_t>& leading, nb::handle owner) {
  nb::dict arrays;
  for (std::size_t f = 0; f < batch.spec().size(); ++f) {
    arrays[batch.spec()[f].name.c_str()] = ViewOf(batch.At(f), batch.spec()[f], leading, owner);
  }
  return arrays;
}

Arrays View(const StateViews& state, nb::handle owner) {
  nb::dict arrays;
  for (const auto& [field, data] : state.views()) {
    arrays[field.name.c_str()] = ViewOf(data, field, {}, owner);
  }
  return arrays;
}

Arrays MoveToPython(Batch batch) {
  const auto shared = std::make_shared<Batch>(std::move(batch));
  return View(*shared, {shared->rows()}, Owner(shared));
}

Callback::Callback(nb::callable function)
    : function_(new nb::callable(std::move(function)), [](nb::callable* dropped) {
        if (!nb::is_alive()) return;
        const nb::gil_scoped_acquire gil;
        delete dropped;
      }) {}

void Callback::operator()(const std::function<void(const nb::callable&)>& call) const {
  const nb::gil_scoped_acquire gil;
#ifdef __GLIBCXX__
  try {
    call(*function_);
  } catch (abi::__forced_unwind&) {
    // The interpreter is exiting and has terminated this detached thread. Unwinding any further
    // would abort the process, so block forever.
    while (true) pause();
  }
#else
  call(*function_);
#endif
}

}  // namespace hucc::bindings
