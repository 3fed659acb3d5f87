#include "actors/epsilon_greedy.h"
#include "actors/per_player.h"
#include "actors/sampling_policies.h"
#include "actors/scheduled_input.h"
#include "actors/squashed_gaussian.h"
#include "bindings/graph.h"
#include "core/batch_runner.h"
#include "graph/recorded_function.h"
#include "nn/kernels.h"

namespace hucc::bindings {
namespace {

Arrays Call(Function& self, const Arrays& arrays, std::uint64_t seed) {
  const Borrowed inputs = BorrowRows(self.inputs(), arrays);
  Batch outputs(self.outputs(), inputs.rows);
  {
    const nb::gil_scoped_release released;
    Rng rng(seed);
    self.Call(inputs.columns, outputs.columns(), inputs.rows, rng);
  }
  return MoveToPython(std::move(outputs));
}

// Adapts a Python callable, model(inputs, outputs). Its arguments are NumPy views that are valid
// only until it returns.
BatchRunner::Model WrapModel(nb::callable model) {
  return [callback = Callback(std::move(model))](const auto& inputs, const auto& outputs,
                                                 std::size_t rows) {
    callback([&](const nb::callable& function) {
      function(View(*inputs, {rows}, Owner(inputs)), View(*outputs, {rows}, Owner(outputs)));
    });
  };
}

void BindModelLocker(nb::module_& module) {
  nb::class_<ModelLocker>(module, "ModelLocker")
      .def(
          "__init__",
          [](ModelLocker* self, const Fields& tensors) { new (self) ModelLocker(ToSpec(tensors)); },
          "tensors"_a)
      .def_prop_ro("version", &ModelLocker::version)
      .def(
          "publish",
          [](ModelLocker& self, const Arrays& tensors) {
            self.Publish(BorrowOne(self.spec(), tensors).columns);
          },
          "tensors"_a)
      .def("latest", [](const ModelLocker& self) {
        const auto [version, weights] = self.Latest();
        return std::pair(version, View(*weights, {}, Owner(weights)));
      });
}

// An object of the core, with references that keep the memory that it uses alive.
template <typename Base>
struct WithBuffers : Base {
  template <typename... Arguments>
  explicit WithBuffers(std::vector<RawBytes> held, Arguments... arguments)
      : Base(std::move(arguments)...), held(std::move(held)) {}
  std::vector<RawBytes> held;
};
using BoundWeights = WithBuffers<graph::SharedWeights>;
using BoundFunction = WithBuffers<graph::RecordedFunction>;
// The method, the dtype, the memory and the method's two arguments.
using NoiseTuple = std::tuple<std::string, std::string, RawBytes, double, double>;
// The rows, the program, the inputs, the outputs and the noise.
using BlockTuple = std::tuple<std::size_t, nb::object, std::vector<RawBytes>, std::vector<RawBytes>,
                              std::vector<NoiseTuple>>;

void InitWeights(BoundWeights* self, std::shared_ptr<ModelLocker> locker,
                 const std::vector<std::pair<std::string, RawBytes>>& tensors,
                 const std::vector<nb::object>& preparations) {
  std::vector<RawBytes> held;
  std::vector<graph::SharedWeights::Tensor> targets;
  for (const auto& [name, bytes] : tensors) {
    targets.push_back({name, SpanOf(held.emplace_back(bytes))});
  }
  std::vector<std::shared_ptr<graph::Program>> programs;
  for (const nb::object& program : preparations) programs.push_back(ProgramOf(program));
  new (self) BoundWeights(std::move(held), std::move(locker), targets, programs);
}

void InitFunction(BoundFunction* self, const Fields& inputs, const Fields& outputs,
                  const std::vector<BlockTuple>& described, std::shared_ptr<BoundWeights> weights) {
  std::vector<RawBytes> held;
  const auto hold = [&](const RawBytes& bytes) { return SpanOf(held.emplace_back(bytes)); };
  std::vector<graph::RecordedFunction::Block> blocks;
  for (const auto& [rows, program, in, out, noise] : described) {
    graph::RecordedFunction::Block block{rows, ProgramOf(program), {}, {}, {}};
    for (const RawBytes& column : in) block.inputs.push_back(hold(column));
    for (const RawBytes& column : out) block.outputs.push_back(hold(column));
    for (const auto& [method, dtype, bytes, first, second] : noise) {
      block.noise.emplace_back(method, DType::Named(dtype), hold(bytes), first, second);
    }
    blocks.push_back(std::move(block));
  }
  new (self) BoundFunction(std::move(held), ToSpec(inputs), ToSpec(outputs), blocks, weights);
}

void BindInstructionSets(nb::module_& module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : AvailableKernels()) names.emplace_back(kernels->name);
    return names;
  });
  module.def("bfloat16_instruction_set", []() -> std::optional<std::string> {
    if (HasQuickBfloat16()) return BestKernels().name;
    return std::nullopt;
  });
}

}  // namespace

void BindInference(nb::module_& module) {
  nb::class_<Function>(module, "Function").def("__call__", &Call, "inputs"_a, "seed"_a = 0);
  BindModelLocker(module);
  BindInstructionSets(module);

  nb::class_<BoundWeights>(module, "SharedWeights")
      .def("__init__", &InitWeights, "locker"_a, "tensors"_a.noconvert(), "preparations"_a);
  nb::class_<BoundFunction, Function>(module, "RecordedFunction")
      .def("__init__", &InitFunction, "inputs"_a, "outputs"_a, "blocks"_a.noconvert(), "weights"_a);

  nb::class_<BatchRunner, Function>(module, "BatchRunner")
      .def(
          "__init__",
          [](BatchRunner* self, const Fields& inputs, const Fields& outputs, std::size_t max_batch,
             nb::typed<nb::callable, void(Arrays, Arrays)> model) {
            new (self) BatchRunner(ToSpec(inputs), ToSpec(outputs), max_batch, WrapModel(model));
          },
          "inputs"_a, "outputs"_a, "max_batch"_a, "model"_a);

  nb::class_<EpsilonGreedy, Function>(module, "EpsilonGreedy")
      .def(
          "__init__",
          [](EpsilonGreedy* self, std::shared_ptr<Function> network, bool dueling,
             std::int64_t first_action, const std::optional<Fields>& mask,
             const std::optional<std::vector<float>>& ladder) {
            new (self) EpsilonGreedy(
                std::move(network),
                {dueling, first_action, mask ? std::optional(ToField(*mask)) : std::nullopt,
                 ladder.has_value(), ladder.value_or(std::vector<float>())});
          },
          "network"_a, "dueling"_a, "first_action"_a = 0, "mask"_a = nb::none(),
          "ladder"_a = nb::none());
  nb::class_<PerPlayer, Function>(module, "PerPlayer")
      .def(nb::init<std::shared_ptr<Function>, std::size_t>(), "function"_a, "players"_a);

  nb::class_<SquashedGaussian, Function>(module, "SquashedGaussian")
      .def(
          "__init__",
          [](SquashedGaussian* self, std::shared_ptr<Function> network,
             std::shared_ptr<Progress> progress, const Fields& action, std::vector<float> low,
             std::vector<float> high, std::optional<std::array<float, 2>> log_std_range,
             std::int64_t random_steps) {
            new (self) SquashedGaussian(network, progress,
                                        {ToField(action), low, high, log_std_range, random_steps});
          },
          "network"_a, "progress"_a, "action"_a, "low"_a, "high"_a, "log_std_range"_a.none(),
          "random_steps"_a);

  nb::class_<Categorical, Function>(module, "Categorical")
      .def(
          "__init__",
          [](Categorical* self, std::shared_ptr<Function> network, const Fields& action,
             std::vector<std::size_t> sizes, std::vector<std::int64_t> starts,
             const std::optional<Fields>& mask) {
            new (self) Categorical(network, {ToField(action), sizes, starts,
                                             mask ? std::optional(ToField(*mask)) : std::nullopt});
          },
          "network"_a, "action"_a, "sizes"_a, "starts"_a, "mask"_a = nb::none());
  nb::class_<Gaussian, Function>(module, "Gaussian")
      .def(
          "__init__",
          [](Gaussian* self, std::shared_ptr<Function> network, std::shared_ptr<ModelLocker> locker,
             const Fields& action, std::vector<float> shift, std::vector<float> scale,
             std::vector<float> low, std::vector<float> high, std::string log_std) {
            new (self)
                Gaussian(network, locker, {ToField(action), shift, scale, low, high, log_std});
          },
          "network"_a, "locker"_a, "action"_a, "shift"_a, "scale"_a, "low"_a, "high"_a,
          "log_std"_a);
  nb::class_<ScheduledInput, Function>(module, "ScheduledInput")
      .def(
          "__init__",
          [](ScheduledInput* self, std::shared_ptr<Function> function, const std::string& name,
             std::string kind, std::vector<double> at, std::vector<double> values,
             std::shared_ptr<Progress> progress) {
            new (self) ScheduledInput(function, name, {kind, at, values}, progress);
          },
          "function"_a, "name"_a, "kind"_a, "at"_a, "values"_a, "progress"_a);
}

}  // namespace hucc::bindings
