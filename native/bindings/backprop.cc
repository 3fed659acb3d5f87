#include "bindings/backprop.h"

#include "nn/squashed_sample.h"

namespace hucc::bindings {
namespace {

void RequireShape(const auto& array, std::initializer_list<std::size_t> shape) {
  Require(std::equal(shape.begin(), shape.end(), array.shape_ptr()),
          "an array has the wrong shape");
}

struct RecordedPass {
  std::shared_ptr<const BoundEnsemble> bound;
  std::shared_ptr<const Ensemble::Pass> pass;
};

void InitEnsemble(BoundEnsemble* self, const std::vector<Floats<3>>& weights,
                  const std::vector<Floats<2>>& biases, Activation activation,
                  const std::string& instruction_set, std::shared_ptr<ThreadPool> thread_pool) {
  Require(!weights.empty() && weights.size() == biases.size(),
          "there must be at least one weight, and one bias for each weight");
  std::vector<Backprop> members;
  for (std::size_t m = 0, size = weights[0].shape(0); m < size; ++m) {
    std::vector<DenseLayer> layers;
    for (std::size_t l = 0; l < weights.size(); ++l) {
      const std::size_t outputs = weights[l].shape(1), inputs = weights[l].shape(2);
      RequireShape(weights[l], {size, outputs, inputs});
      RequireShape(biases[l], {size, outputs});
      layers.push_back({weights[l].data() + m * outputs * inputs, biases[l].data() + m * outputs,
                        inputs, outputs, l + 1 < weights.size() ? activation : Activation::kNone});
    }
    members.emplace_back(std::move(layers), KernelsNamed(instruction_set));
  }
  new (self) BoundEnsemble{weights, biases, Ensemble(std::move(members), thread_pool)};
}

RecordedPass Forward(std::shared_ptr<BoundEnsemble> self, const Floats<2>& x, const Floats<3>& y,
                     bool record) {
  const Ensemble& ensemble = self->ensemble;
  const std::size_t rows = x.shape(0);
  RequireShape(x, {rows, ensemble.member().inputs()});
  RequireShape(y, {ensemble.size(), rows, ensemble.member().outputs()});
  return {self, std::make_shared<Ensemble::Pass>(WithoutGil(
                    [&] { return ensemble.Forward(x.data(), y.data(), rows, record); }))};
}

void Backward(const RecordedPass& self, const Floats<3>& dy, const std::optional<Floats<2>>& dx,
              const std::vector<nb::ndarray<float, nb::c_contig, nb::device::cpu>>& gradients) {
  const Ensemble& ensemble = self.bound->ensemble;
  RequireShape(dy, {ensemble.size(), self.pass->rows, ensemble.member().outputs()});
  if (dx) RequireShape(*dx, {self.pass->rows, ensemble.member().inputs()});
  std::vector<float*> pointers;
  std::vector<std::size_t> sizes;
  for (const auto& gradient : gradients) {
    pointers.push_back(gradient.data());
    sizes.push_back(gradient.size());
  }
  Require(sizes.empty() || sizes == ensemble.ParameterSizes(), "an array has the wrong shape");
  const nb::gil_scoped_release released;
  ensemble.Backward(*self.pass, dy.data(), dx ? dx->data() : nullptr, pointers);
}

void InitSquashedSample(SquashedSample* self, const Floats<2>& moments, const Floats<2>& noise,
                        std::pair<float, float> log_std_range, const std::string& instruction_set) {
  const std::size_t rows = noise.shape(0), size = noise.shape(1);
  RequireShape(moments, {rows, 2 * size});
  Require(size > 0, "an action must have at least one element");
  new (self) SquashedSample(moments.data(), noise.data(), rows, size, log_std_range,
                            KernelsNamed(instruction_set));
}

Arrays SampleOutputs(const SquashedSample& self) {
  Batch outputs(
      {FieldOf<float>("action", {self.size()}), FieldOf<float>("log_density", {self.size()})},
      self.rows());
  outputs.Write(0, std::array{AsBytes(self.action()), AsBytes(self.log_density())}, 0, self.rows());
  return MoveToPython(std::move(outputs));
}

Arrays SampleBackward(const SquashedSample& self, const Floats<2>& d_action,
                      const Floats<2>& d_log_density) {
  RequireShape(d_action, {self.rows(), self.size()});
  RequireShape(d_log_density, {self.rows(), self.size()});
  Batch gradient({FieldOf<float>("moments", {2 * self.size()})}, self.rows());
  self.Backward(d_action.data(), d_log_density.data(), reinterpret_cast<float*>(gradient.At(0)));
  return MoveToPython(std::move(gradient));
}

}  // namespace

void BindBackprop(nb::module_& module) {
  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(nb::init<std::size_t>(), "size"_a)
      .def("__len__", &ThreadPool::size);
  nb::class_<RecordedPass>(module, "Pass")
      .def("backward", &Backward, "dy"_a, "dx"_a.noconvert().none(), "gradients"_a.noconvert());
  nb::class_<BoundEnsemble>(module, "Ensemble")
      .def("__init__", &InitEnsemble, "weights"_a.noconvert(), "biases"_a.noconvert(),
           "activation"_a, "instruction_set"_a, "thread_pool"_a)
      .def("forward", &Forward, "x"_a, "y"_a.noconvert(), "record"_a);
  nb::class_<SquashedSample>(module, "SquashedSample")
      .def("__init__", &InitSquashedSample, "moments"_a, "noise"_a, "log_std_range"_a,
           "instruction_set"_a)
      .def("outputs", &SampleOutputs)
      .def("backward", &SampleBackward, "d_action"_a, "d_log_density"_a);
}

}  // namespace hucc::bindings
