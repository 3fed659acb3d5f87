#include "bindings/graph.h"

#include "bindings/conversion.h"
#include "graph/images.h"
#include "graph/sort.h"

namespace hucc::bindings {
namespace {

using graph::Array;
using graph::Shape;

// An array as Python describes it: the index of its buffer, its dtype, offset, shape and strides.
using Layout = std::tuple<std::size_t, std::string, std::int64_t, Shape, Shape>;

// A Program, with references that keep its memory alive.
struct BoundProgram {
  BoundProgram(std::vector<RawBytes> buffers, const std::string& instruction_set,
               std::shared_ptr<ThreadPool> thread_pool)
      : buffers(std::move(buffers)),
        kernels(graph::KernelsNamed(instruction_set)),
        thread_pool(std::move(thread_pool)) {}

  Array At(const Layout& layout) const {
    const auto& [buffer, dtype, offset, shape, strides] = layout;
    Require(buffer < buffers.size(), "there is no buffer with that index");
    return Array::Within(SpanOf(buffers[buffer]), DType::Named(dtype), offset, shape, strides);
  }
  std::vector<Array> At(const std::vector<Layout>& layouts) const {
    std::vector<Array> arrays;
    for (const Layout& layout : layouts) arrays.push_back(At(layout));
    return arrays;
  }

  const std::vector<RawBytes> buffers;
  const graph::Kernels& kernels;
  const std::shared_ptr<ThreadPool> thread_pool;
  graph::Program program;
};

using Slot = std::uint8_t;

void AppendFused(BoundProgram& self,
                 const std::vector<std::tuple<graph::Function, Slot, Slot, Slot, Slot>>& code,
                 const std::vector<Layout>& arrays) {
  std::vector<graph::Instruction> instructions;
  for (const auto& [function, target, a, b, c] : code) {
    instructions.push_back({function, target, a, b, c});
  }
  self.program.Append(
      graph::MapFloats(std::move(instructions), self.At(arrays), self.kernels, self.thread_pool));
}

// The operation takes the GIL and calls `function`, unless there is a bool that is true.
void AppendCall(BoundProgram& self, nb::callable function, const std::optional<Layout>& unless) {
  const std::byte* condition = nullptr;
  if (unless) {
    const Array array = self.At(*unless);
    Require(array.dtype == kDTypeOf<bool> && array.shape.empty(), "a condition must be one bool");
    condition = array.data;
  }
  self.program.Append([condition, callback = Callback(std::move(function))] {
    if (condition && *condition != std::byte{0}) return;
    callback([](const nb::callable& each) { each(); });
  });
}

using Windows = std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t, float>>;

void AppendPool(BoundProgram& self, graph::PoolingPass pass, const Layout& images,
                const Layout& pooled, const std::optional<Layout>& gradient, const Windows& rows,
                const Windows& columns) {
  const auto convert = [](const Windows& given) {
    std::vector<graph::PoolingWindow> windows;
    for (const auto& [first, end, step, weight] : given)
      windows.push_back({first, end, step, weight});
    return windows;
  };
  const Array of_images = self.At(gradient.value_or(images));
  self.program.Append(graph::Pool(pass, self.At(images), self.At(pooled),
                                  gradient ? &of_images : nullptr, convert(rows), convert(columns),
                                  self.kernels, self.thread_pool));
}

void BindEnums(nb::module_& module) {
  constexpr const char* kNames[] = {
      "add",    "subtract",      "multiply",      "add_product", "maximum", "minimum",
      "less",   "less_equal",    "equal",         "not_equal",   "where",   "abs",
      "divide", "remainder",     "bit_and",       "bit_or",      "bit_xor", "copy",
      "relu",   "relu_backward", "tanh_backward", "power",       "atan2",   "sqrt",
      "exp",    "expm1",         "log",           "log1p",       "log2",    "log10",
      "tanh",   "sigmoid",       "erf",           "gelu",        "sin",     "cos",
      "floor",  "round"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(graph::Function::kRound) + 1);
  nb::enum_<graph::Function> functions(module, "Elementwise");
  for (int i = 0; const char* name : kNames)
    functions.value(name, static_cast<graph::Function>(i++));
  nb::enum_<graph::Epilogue>(module, "Epilogue")
      .value("none", graph::Epilogue::kNone)
      .value("relu", graph::Epilogue::kRelu)
      .value("tanh", graph::Epilogue::kTanh)
      .value("relu_backward", graph::Epilogue::kReluBackward)
      .value("tanh_backward", graph::Epilogue::kTanhBackward);
  nb::enum_<graph::PoolingPass>(module, "PoolingPass")
      .value("maximum", graph::PoolingPass::kMaximum)
      .value("place_of_maximum", graph::PoolingPass::kPlaceOfMaximum)
      .value("average", graph::PoolingPass::kAverage)
      .value("maximum_gradient", graph::PoolingPass::kMaximumGradient)
      .value("average_gradient", graph::PoolingPass::kAverageGradient);
  nb::enum_<graph::Indexing>(module, "Indexing")
      .value("gather", graph::Indexing::kGather)
      .value("scatter", graph::Indexing::kScatter)
      .value("scatter_add", graph::Indexing::kScatterAdd);
}

}  // namespace

std::shared_ptr<graph::Program> ProgramOf(nb::handle program) {
  Require(nb::isinstance<BoundProgram>(program), "a Program is needed");
  const auto bound = nb::cast<std::shared_ptr<BoundProgram>>(program);
  return {bound, &bound->program};
}

void BindGraph(nb::module_& module) {
  BindEnums(module);
  nb::class_<BoundProgram>(module, "Program")
      .def(nb::init<std::vector<RawBytes>, const std::string&, std::shared_ptr<ThreadPool>>(),
           "buffers"_a.noconvert(), "instruction_set"_a, "thread_pool"_a)
      .def(
          "map",
          [](BoundProgram& self, graph::Function function, const std::vector<Layout>& arrays) {
            self.program.Append(
                graph::Map(function, self.At(arrays), self.kernels, self.thread_pool));
          },
          "function"_a, "arrays"_a)
      .def("fused", &AppendFused, "instructions"_a, "arrays"_a)
      .def(
          "accumulate",
          [](BoundProgram& self, graph::Function function, const Layout& totals,
             const Layout& values) {
            self.program.Append(graph::Accumulate(function, self.At(totals), self.At(values),
                                                  self.kernels, self.thread_pool));
          },
          "function"_a, "totals"_a, "values"_a)
      .def(
          "copy",
          [](BoundProgram& self, const Layout& target, const Layout& source) {
            self.program.Append(
                graph::Copy(self.At(target), self.At(source), self.kernels, self.thread_pool));
          },
          "target"_a, "source"_a)
      .def("pool", &AppendPool, "kind"_a, "images"_a, "pooled"_a, "gradient"_a.none(), "rows"_a,
           "columns"_a)
      .def(
          "normalize",
          [](BoundProgram& self, const std::vector<Layout>& arrays, float epsilon) {
            self.program.Append(
                graph::Normalize(self.At(arrays), epsilon, self.kernels, self.thread_pool));
          },
          "arrays"_a, "epsilon"_a)
      .def(
          "normalize_backward",
          [](BoundProgram& self, const std::vector<Layout>& arrays) {
            self.program.Append(
                graph::NormalizeBackward(self.At(arrays), self.kernels, self.thread_pool));
          },
          "arrays"_a)
      .def(
          "check",
          [](BoundProgram& self, const Layout& conditions, std::string message) {
            self.program.Append(graph::Check(self.At(conditions), std::move(message)));
          },
          "conditions"_a, "message"_a)
      .def(
          "argsort",
          [](BoundProgram& self, const Layout& indices, const Layout& values, bool is_descending) {
            self.program.Append(graph::ArgSort(self.At(indices), self.At(values), is_descending));
          },
          "indices"_a, "values"_a, "is_descending"_a)
      .def("call", &AppendCall, "function"_a, "unless"_a.none() = nb::none())
      .def(
          "index",
          [](BoundProgram& self, graph::Indexing indexing, const Layout& values,
             const Layout& table, const Layout& indices, std::string origin) {
            self.program.Append(graph::Index(indexing, self.At(values), self.At(table),
                                             self.At(indices), std::move(origin)));
          },
          "indexing"_a, "values"_a, "table"_a, "indices"_a, "origin"_a)
      .def(
          "matrix_product",
          [](BoundProgram& self, const Layout& c, const Layout& a, const Layout& b,
             const std::optional<Layout>& start, graph::Epilogue epilogue,
             const std::optional<Layout>& saved) {
            const Array added = self.At(start.value_or(c)), output = self.At(saved.value_or(c));
            self.program.Append(graph::MatrixProduct(
                self.At(c), self.At(a), self.At(b), start ? &added : nullptr, epilogue,
                saved ? &output : nullptr, self.kernels, self.thread_pool));
          },
          "c"_a, "a"_a, "b"_a, "start"_a.none(), "epilogue"_a, "saved"_a.none())
      .def(
          "pair",
          [](BoundProgram& self, const Layout& pairs, const Layout& first, const Layout& second) {
            self.program.Append(
                graph::Pair(self.At(pairs), self.At(first), self.At(second), self.kernels));
          },
          "pairs"_a, "first"_a, "second"_a)
      .def(
          "time", [](BoundProgram& self, std::uint16_t runs) { return self.program.Time(runs); },
          "runs"_a, ReleaseGil())
      .def("run", [](BoundProgram& self) { self.program.Run(); }, ReleaseGil());
}

}  // namespace hucc::bindings
