#include "search/forest.h"

#include "bindings/conversion.h"

namespace hucc::bindings {
namespace {

void RequireRows(const auto& array, std::size_t rows, std::size_t width) {
  Require(array.shape(0) == rows && array.shape(1) == width, "an array has the wrong shape");
}

}  // namespace

// Calls on few trees keep the GIL, because reacquiring it from a busy thread can take longer than
// the call itself.
void BindForest(nb::module_& module) {
  constexpr std::size_t kManyTrees = 256;
  nb::class_<Forest>(module, "Forest")
      .def(
          "__init__",
          [](Forest* self, const Matrix<float>& roots, const std::optional<Matrix<bool>>& legal,
             std::uint64_t seed, std::size_t simulations, float gamma, std::size_t horizon,
             bool explores, float noise_share, float noise_alpha, std::size_t candidates,
             float gumbel_scale) {
            const std::size_t trees = roots.shape(0), actions = roots.shape(1) - 2;
            if (legal) RequireRows(*legal, trees, actions);
            new (self) Forest({actions, simulations, gamma, horizon, explores, noise_share,
                               noise_alpha, candidates, gumbel_scale},
                              roots.data(), legal ? legal->data() : nullptr, trees, seed);
          },
          "roots"_a, "legal"_a.none(), "seed"_a, "simulations"_a, "gamma"_a, "horizon"_a,
          "explores"_a = false, "noise_share"_a = 0.25, "noise_alpha"_a = 0.3, "candidates"_a = 0,
          "gumbel_scale"_a = 0.1)
      .def("request",
           [](Forest& self) {
             return View(self.request(), {self.request().rows()}, nb::find(self));
           })
      .def(
          "simulate",
          [](Forest& self, const Matrix<float>& outputs) {
            RequireRows(outputs, self.request().rows(), 2 + self.options().actions);
            std::optional<nb::gil_scoped_release> released;
            if (outputs.shape(0) >= kManyTrees) released.emplace();
            self.Simulate(outputs.data());
          },
          "outputs"_a)
      .def("result", [](Forest& self) { return MoveToPython(self.Result()); });
}

}  // namespace hucc::bindings
