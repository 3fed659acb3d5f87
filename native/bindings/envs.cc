#include "bindings/conversion.h"
#include "envs/cartpole.h"
#include "envs/catch.h"
#include "envs/counted_env.h"
#include "envs/hanabi.h"
#include "envs/library_env.h"
#include "envs/pendulum.h"
#include "envs/point_mass.h"
#include "envs/recall.h"
#include "envs/tiny_hanabi.h"

namespace hucc::bindings {
namespace {

// A vector env that is written in Python. Each callback runs once for the whole batch, and fills
// the buffers.
class PythonEnv : public VecEnv {
 public:
  PythonEnv(const Spec& observation, const Spec& action, std::size_t size, nb::callable reset,
            nb::callable step)
      : VecEnv(observation, action, size), reset_(std::move(reset)), step_(std::move(step)) {}

  void Reset(std::uint64_t seed) override {
    reset_([&](const nb::callable& function) { function(seed); });
  }
  void Step() override {
    step_([](const nb::callable& function) { function(); });
  }

 private:
  const Callback reset_, step_;
};

auto ViewBuffer(Batch VecEnv::Buffers::* buffer) {
  return [buffer](const VecEnv& self) {
    return View(*self.buffers().*buffer, {self.size()}, Owner(self.buffers()));
  };
}

// Returns the array's name, dtype, shape, lower bound and upper bound.
auto Describe(const hucc_array& array) {
  const Field field = EnvLibrary::ToField(array.name ? array.name : "", array);
  return std::tuple(field.name, field.dtype.name(), field.shape, array.low, array.high);
}

void BindLibrary(nb::module_& module) {
  nb::class_<EnvLibrary>(module, "EnvLibrary")
      .def(nb::init<std::string>(), "path"_a)
      .def("action", [](const EnvLibrary& self) { return Describe(self.env().action); })
      .def("observations",
           [](const EnvLibrary& self) {
             std::vector<decltype(Describe({}))> arrays;
             for (const hucc_array& array : self.observations()) arrays.push_back(Describe(array));
             return arrays;
           })
      .def("settings",
           [](const EnvLibrary& self) {
             std::vector<std::pair<std::string, double>> defaults;
             for (const auto& [name, value] : self.settings()) defaults.emplace_back(name, value);
             return defaults;
           })
      .def_prop_ro("max_episode_steps",
                   [](const EnvLibrary& self) { return self.env().max_episode_steps; });
  nb::class_<LibraryEnv, VecEnv>(module, "LibraryEnv")
      .def(nb::init<std::size_t, std::shared_ptr<EnvLibrary>, std::vector<double>, std::int32_t>(),
           "size"_a, "library"_a, "settings"_a, "max_episode_steps"_a)
      .def("find_overrun", &LibraryEnv::FindOverrun, "steps"_a)
      .def("draw", [](const LibraryEnv& self) { return MoveToPython(self.Draw()); });
}

}  // namespace

void BindEnvs(nb::module_& module) {
  nb::class_<VecEnv>(module, "VecEnv")
      .def("__len__", &VecEnv::size)
      .def("action", ViewBuffer(&VecEnv::Buffers::action))
      .def("observation", ViewBuffer(&VecEnv::Buffers::observation))
      .def("final_observation", ViewBuffer(&VecEnv::Buffers::final_observation))
      .def("outcome", ViewBuffer(&VecEnv::Buffers::outcome))
      .def("reset", &VecEnv::Reset, "seed"_a, ReleaseGil())
      .def("step", &VecEnv::Step, ReleaseGil())
      .def("state", &ViewState<VecEnv>);

  nb::class_<CartPole, VecEnv>(module, "CartPole")
      .def(nb::init<std::size_t, std::int32_t>(), "size"_a, "max_episode_steps"_a);
  nb::class_<Pendulum, VecEnv>(module, "Pendulum")
      .def(nb::init<std::size_t, std::int32_t>(), "size"_a, "max_episode_steps"_a);
  using Rectangle = PointMass::Rectangle;
  nb::class_<PointMass, VecEnv>(module, "PointMass")
      .def(nb::init<std::size_t, std::int32_t, std::vector<Rectangle>, std::optional<Rectangle>>(),
           "size"_a, "max_episode_steps"_a, "walls"_a, "target"_a.none());
  nb::class_<Recall, VecEnv>(module, "Recall")
      .def(nb::init<std::size_t, std::size_t, std::int32_t>(), "size"_a, "cues"_a, "delay"_a);
  nb::class_<Catch, VecEnv>(module, "Catch")
      .def(nb::init<std::size_t, std::size_t, std::size_t>(), "size"_a, "rows"_a, "columns"_a);
  nb::class_<TinyHanabi, VecEnv>(module, "TinyHanabi")
      .def(nb::init<std::size_t, bool>(), "size"_a, "sad"_a);
  nb::class_<Hanabi, VecEnv>(module, "Hanabi")
      .def(
          "__init__",
          [](Hanabi* self, std::size_t size, int players, int colors, int ranks, int hand_size,
             int hints, int lives, int bomb, int max_moves, bool sad, bool beliefs,
             bool other_play) {
            new (self)
                Hanabi(size, hanabi::Rules(players, colors, ranks, hand_size, hints, lives, bomb),
                       {max_moves, sad, beliefs, other_play});
          },
          "size"_a, "players"_a, "colors"_a, "ranks"_a, "hand_size"_a, "hints"_a, "lives"_a,
          "bomb"_a, "max_moves"_a, "sad"_a, "beliefs"_a, "other_play"_a);

  BindLibrary(module);

  nb::class_<StateCounts>(module, "StateCounts")
      .def(nb::init<>())
      .def_ro_static("BITS", &StateCounts::kBits)
      .def("distinct", &StateCounts::Distinct, ReleaseGil())
      .def("state", &ViewState<StateCounts>);
  nb::class_<CountedEnv, VecEnv>(module, "CountedEnv")
      .def(nb::init<std::shared_ptr<VecEnv>, std::shared_ptr<Function>,
                    std::shared_ptr<StateCounts>, float>(),
           "env"_a, "projection"_a, "counts"_a, "bonus"_a);

  nb::class_<PythonEnv, VecEnv>(module, "PythonEnv")
      .def(
          "__init__",
          [](PythonEnv* self, const Fields& observation, const Fields& action, std::size_t size,
             nb::typed<nb::callable, void(int)> reset, nb::typed<nb::callable, void()> step) {
            new (self) PythonEnv(ToSpec(observation), ToSpec(action), size, reset, step);
          },
          "observation"_a, "action"_a, "size"_a, "reset"_a, "step"_a);
}

}  // namespace hucc::bindings
