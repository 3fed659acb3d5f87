#include "actors/env_actor.h"
#include "actors/n_step_writer.h"
#include "bindings/border.h"

namespace hucc::bindings {

void BindActors(nb::module_& module) {
  nb::class_<Progress>(module, "Progress")
      .def(nb::init<>())
      .def_prop_ro("steps", &Progress::steps)
      .def("add_steps", &Progress::AddSteps, "steps"_a)
      .def("set_limit", &Progress::set_limit, "steps"_a)
      .def("take_seconds",
           [](Progress& self) {
             const auto [env, inference, replay] = self.TakeCosts();
             const auto seconds = [](std::int64_t ns) { return static_cast<double>(ns) * 1e-9; };
             return std::tuple(seconds(env), seconds(inference), seconds(replay));
           })
      .def("take_episodes", [](Progress& self) {
        const auto [count, total_return, total_length] = self.TakeEpisodes();
        return std::tuple(count, total_return, total_length);
      });

  nb::class_<Writer>(module, "Writer");
  nb::class_<NStepWriter, Writer>(module, "NStepWriter")
      .def(nb::init<std::shared_ptr<Replay>, std::size_t, double>(), "replay"_a, "n"_a, "gamma"_a);

  nb::class_<Actor, Worker>(module, "Actor")
      .def("restart", &Actor::Restart, "seed"_a)
      .def("state", &ViewState<Actor>);

  nb::class_<EnvActor, Actor>(module, "EnvActor")
      .def(
          "__init__",
          [](EnvActor* self, std::shared_ptr<VecEnv> env, std::shared_ptr<Function> policy,
             const Arrays& initial_state, std::shared_ptr<Writer> writer,
             std::shared_ptr<Progress> progress) {
            new (self)
                EnvActor(env, policy, CopyRows(initial_state, env->size()), writer, progress);
          },
          "env"_a, "policy"_a, "initial_state"_a, "writer"_a, "progress"_a);
}

}  // namespace hucc::bindings
