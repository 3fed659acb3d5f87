#include "graph/burst.h"

#include "bindings/conversion.h"
#include "bindings/graph.h"

namespace hucc::bindings {
namespace {

// References that keep arrays alive.
class HeldArrays {
 public:
  graph::Bytes Bytes(const RawBytes& array) { return SpanOf(arrays_.emplace_back(array)); }
  std::vector<graph::Bytes> Bytes(const std::vector<RawBytes>& arrays) {
    std::vector<graph::Bytes> spans;
    for (const RawBytes& array : arrays) spans.push_back(Bytes(array));
    return spans;
  }
  std::span<float> Floats(const RawBytes& array) {
    Require(reinterpret_cast<std::uintptr_t>(array.data()) % sizeof(float) == 0,
            "an array is not aligned");
    return {reinterpret_cast<float*>(Bytes(array).data()), array.size() / sizeof(float)};
  }

 private:
  std::vector<RawBytes> arrays_;
};

// An object of the core, with the arrays that it uses.
template <typename Base>
struct Holding : Base {
  template <typename... Arguments>
  explicit Holding(HeldArrays& held, Arguments&&... arguments)
      : Base(std::forward<Arguments>(arguments)...), held(std::move(held)) {}

  const HeldArrays held;
};

using BoundPublisher = Holding<graph::Publisher>;
using BoundReplayFeeder = Holding<graph::ReplayFeeder>;
using BoundRolloutFeeder = Holding<graph::RolloutFeeder>;
using BoundBurst = Holding<graph::Burst>;

void BindRollout(nb::module_& module) {
  nb::class_<Rollout>(module, "Rollout")
      .def(
          "__init__",
          [](Rollout* self, std::vector<std::shared_ptr<RolloutWriter>> writers,
             std::size_t minibatches, std::size_t epochs, bool sequences, bool refresh_targets,
             std::uint64_t seed, std::int64_t steps, std::int64_t rollouts, std::size_t position) {
            new (self)
                Rollout(std::move(writers), {minibatches, epochs, sequences, refresh_targets, seed},
                        {steps, rollouts, position});
          },
          "writers"_a, "minibatches"_a, "epochs"_a, "sequences"_a, "refresh_targets"_a, "seed"_a,
          "steps"_a, "rollouts"_a, "position"_a)
      .def_prop_ro("steps", [](const Rollout& self) { return self.cursor().steps; })
      .def_prop_ro("rollouts", [](const Rollout& self) { return self.cursor().rollouts; })
      .def_prop_ro("position", [](const Rollout& self) { return self.cursor().position; })
      .def_prop_ro("first_id", &Rollout::first_id)
      .def_prop_ro("updates_left", &Rollout::updates_left)
      .def_prop_ro("is_started", &Rollout::is_started)
      .def_rw("has_targets", &Rollout::has_targets)
      .def("start", &Rollout::Start)
      .def("await_full", &Rollout::Await, "timeout_s"_a, ReleaseGil())
      .def("advance", &Rollout::Advance)
      .def("order",
           [](Rollout& self) {
             const auto* const order = reinterpret_cast<const std::int64_t*>(self.order().data());
             return nb::ndarray<nb::numpy, const std::int64_t, nb::ndim<2>>(
                 order, {self.order().size() / self.batch_size(), self.batch_size()},
                 nb::find(self));
           })
      .def("windows",
           [](Rollout& self) {
             return View(self.windows(), {2, self.steps(), self.envs()}, nb::find(self));
           })
      .def("items", [](Rollout& self) {
        return View(self.items(), {self.steps(), self.envs()}, nb::find(self));
      });
}

void BindFeeders(nb::module_& module) {
  nb::class_<BoundPublisher>(module, "Publisher")
      .def(
          "__init__",
          [](BoundPublisher* self, std::shared_ptr<ModelLocker> locker,
             const std::vector<RawBytes>& model) {
            HeldArrays held;
            new (self) BoundPublisher(held, std::move(locker), held.Bytes(model));
          },
          "locker"_a, "model"_a.noconvert());

  nb::class_<graph::Feeder>(module, "Feeder");
  nb::class_<BoundReplayFeeder, graph::Feeder>(module, "ReplayFeeder")
      .def(
          "__init__",
          [](BoundReplayFeeder* self, const BoundPublisher& publisher,
             const std::vector<RawBytes>& fields, const RawBytes& weights,
             const RawBytes& priorities, const RawBytes& betas, std::shared_ptr<Sampler> sampler,
             std::shared_ptr<Progress> progress, std::size_t sync_interval,
             std::shared_ptr<Replay> dataset, std::size_t dataset_rows) {
            HeldArrays held;
            const graph::ReplayFeeder::Memory memory{held.Bytes(fields), held.Bytes(weights),
                                                     held.Floats(priorities), held.Floats(betas)};
            new (self) BoundReplayFeeder(held, memory, sampler, progress, publisher, sync_interval,
                                         graph::ReplayFeeder::Dataset{dataset, dataset_rows});
          },
          "publisher"_a, "fields"_a.noconvert(), "weights"_a.noconvert(),
          "priorities"_a.noconvert(), "betas"_a.noconvert(), "sampler"_a, "progress"_a,
          "sync_interval"_a, "dataset"_a.none() = nb::none(), "dataset_rows"_a = 0,
          nb::keep_alive<1, 2>());
  nb::class_<BoundRolloutFeeder, graph::Feeder>(module, "RolloutFeeder")
      .def(
          "__init__",
          [](BoundRolloutFeeder* self, const BoundPublisher* publisher,
             const std::vector<std::tuple<RawBytes, RawBytes, std::size_t>>& fields,
             std::size_t valid, const RawBytes& weights, std::shared_ptr<Rollout> rollout) {
            HeldArrays held;
            graph::RolloutFeeder::Memory memory{{}, valid, held.Floats(weights)};
            for (const auto& [target, source, planes] : fields) {
              memory.fields.push_back({held.Bytes(target), held.Bytes(source), planes});
            }
            std::optional<graph::Publisher> copy;
            if (publisher) copy = *publisher;
            new (self) BoundRolloutFeeder(held, memory, rollout, copy);
          },
          "publisher"_a.none(), "fields"_a.noconvert(), "valid"_a, "weights"_a.noconvert(),
          "rollout"_a, nb::keep_alive<1, 2>());
}

}  // namespace

void BindBurst(nb::module_& module) {
  BindRollout(module);
  BindFeeders(module);
  nb::class_<BoundBurst>(module, "Burst")
      .def(
          "__init__",
          [](BoundBurst* self, nb::handle program,
             const std::vector<std::pair<RawBytes, RawBytes>>& inputs, const RawBytes& metrics,
             std::size_t batch_size, std::size_t log_rows) {
            HeldArrays held;
            std::vector<graph::Burst::RowInput> spans;
            for (const auto& [target, rows] : inputs) {
              spans.push_back({held.Bytes(target), held.Bytes(rows)});
            }
            new (self) BoundBurst(held, ProgramOf(program), spans, held.Floats(metrics), batch_size,
                                  log_rows);
          },
          "program"_a, "inputs"_a.noconvert(), "metrics"_a.noconvert(), "batch_size"_a,
          "log_rows"_a)
      .def("log",
           [](BoundBurst& self) { return View(self.log(), {self.log().rows()}, nb::find(self)); })
      .def(
          "run",
          [](BoundBurst& self, graph::Feeder& feeder, nb::handle targets, std::size_t updates,
             std::size_t max_updates, std::int64_t max_steps, Seconds max_time, bool waits) {
            const auto program = targets.is_none() ? nullptr : ProgramOf(targets);
            return WithoutGil([&] {
              return self.Run(feeder, program.get(), updates,
                              {max_updates, max_steps, max_time, waits});
            });
          },
          "feeder"_a, "targets"_a.none(), "updates"_a, "max_updates"_a, "max_steps"_a,
          "max_time_s"_a, "waits"_a);
}

}  // namespace hucc::bindings
