#include "actors/block_writer.h"
#include "actors/env_actor.h"
#include "actors/episode_writer.h"
#include "actors/n_step_writer.h"
#include "actors/rollout_writer.h"
#include "actors/sequence_writer.h"
#include "bindings/conversion.h"

namespace hucc::bindings {
namespace {

// An actor whose step is a Python callable. The callable must report its own steps and timings to
// the Progress. The actor has no state to save.
class PythonActor : public Actor {
 public:
  PythonActor(nb::callable step, std::shared_ptr<Replay> replay, std::shared_ptr<Progress> progress)
      : Actor(std::move(progress)), step_(std::move(step)), replay_(std::move(replay)) {
    SetStage("fetching items");
  }

  void Step() override {
    step_([](const nb::callable& function) { function(); });
  }
  void ListState(StateViews&) override {}
  void Restart(std::uint64_t) override {}

 private:
  bool AwaitInsert(Seconds timeout) override {
    return replay_->rate_limiter().AwaitInsert(timeout);
  }

  const Callback step_;
  const std::shared_ptr<Replay> replay_;
};

// A writer that stores the observations, and leaves the items to Python. After each step it calls
// `record` with a copy of the policy's output, which also has "_window": for each env, the ids of
// the observations before and after the step. Checkpoints save `counts`.
class PythonWriter : public Writer {
 public:
  using Counts = nb::ndarray<std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

  PythonWriter(std::shared_ptr<Replay> replay, nb::callable record, nb::callable clear,
               Counts counts)
      : replay_(std::move(replay)),
        record_(std::move(record)),
        clear_(std::move(clear)),
        counts_(std::move(counts)) {}

  void Attach(const Experience& experience) override {
    Require(!log_, "this writer is already attached to an actor");
    observation_ = Select(replay_->options().step_fields, {&experience.observation});
    final_observation_ = Select(replay_->options().step_fields, {&experience.final_observation});
    output_ = &experience.policy_output;
    endings_ = experience.endings;
    ids_.assign(endings_.size(), -1);
    log_.emplace(replay_, endings_.size());
  }
  bool needs_final_policy_output() const override { return false; }
  bool AwaitInsert(Seconds timeout) override {
    return replay_->rate_limiter().AwaitInsert(timeout);
  }

  void RecordPolicyOutput() override {
    if (ids_[0] < 0) log_->StoreAll(observation_, ids_.data());
  }
  void RecordOutcome() override {
    std::vector<std::int64_t> windows;
    for (std::size_t env = 0; env < ids_.size(); ++env) {
      const bool has_ended = endings_[env] != Ending::kNone;
      windows.push_back(ids_[env]);
      if (has_ended) windows.push_back(log_->Store(final_observation_, env));
      ids_[env] = log_->Store(observation_, env);
      if (!has_ended) windows.push_back(ids_[env]);
    }
    std::vector<const std::byte*> columns(output_->columns().begin(), output_->columns().end());
    columns.push_back(AsBytes(windows.data()));
    Batch rows(Join(output_->spec(), {FieldOf<std::int64_t>("_window", {2})}), ids_.size());
    rows.Write(0, columns, 0, ids_.size());
    record_([&](const nb::callable& function) { function(MoveToPython(std::move(rows))); });
  }

  void Clear() override {
    std::ranges::fill(ids_, -1);
    log_->Clear();
    clear_([](const nb::callable& function) { function(); });
  }
  void ListState(StateViews& state) override {
    state.Add("writer.counts", std::span(counts_.data(), counts_.size()));
  }

 private:
  const std::shared_ptr<Replay> replay_;
  const Callback record_, clear_;
  const Counts counts_;
  std::optional<StepLog> log_;
  std::vector<const std::byte*> observation_, final_observation_;
  const Batch* output_ = nullptr;
  std::span<const Ending> endings_;
  std::vector<std::int64_t> ids_;  // of each env's present observation, or -1
};

}  // namespace

void BindActors(nb::module_& module) {
  nb::class_<Progress>(module, "Progress")
      .def(nb::init<>())
      .def_prop_ro("steps", &Progress::steps)
      .def(
          "add_steps",
          [](Progress& self, std::int64_t steps) { self.AddSteps(CheckedCount(steps)); }, "steps"_a)
      .def("cancel", &Progress::Cancel)
      .def("cancelled", &Progress::cancelled)
      .def("set_limit", &Progress::set_limit, "steps"_a)
      .def("take_seconds",
           [](Progress& self) {
             const auto [env, inference, replay] = self.TakeDurations();
             const auto seconds = [](std::int64_t ns) { return static_cast<double>(ns) * 1e-9; };
             return std::tuple(seconds(env), seconds(inference), seconds(replay));
           })
      .def(
          "add_seconds",
          [](Progress& self, Seconds env, Seconds inference, Seconds replay) {
            const auto ns = [](Seconds time) {
              return static_cast<std::int64_t>(time.count() * 1e9);
            };
            self.AddDurations({ns(env), ns(inference), ns(replay)});
          },
          "env"_a, "inference"_a, "replay"_a)
      .def(
          "add_episodes",
          [](Progress& self, std::int64_t count, double total_return, std::int64_t total_length) {
            self.AddEpisodes({CheckedCount(count), total_return, CheckedCount(total_length)});
          },
          "count"_a, "total_return"_a, "total_length"_a)
      .def("take_episodes", [](Progress& self) {
        const auto [count, total_return, total_length] = self.TakeEpisodes();
        return std::tuple(count, total_return, total_length);
      });

  nb::class_<Writer>(module, "Writer");
  nb::class_<NStepWriter, Writer>(module, "NStepWriter")
      .def(nb::init<std::shared_ptr<Replay>, std::size_t, double>(), "replay"_a, "n"_a, "gamma"_a);
  nb::class_<PythonWriter, Writer>(module, "PythonWriter")
      .def(nb::init<std::shared_ptr<Replay>, nb::typed<nb::callable, void(Arrays)>,
                    nb::typed<nb::callable, void()>, PythonWriter::Counts>(),
           "replay"_a, "record"_a, "clear"_a, "counts"_a);
  nb::class_<SequenceWriter, Writer>(module, "SequenceWriter")
      .def(
          "__init__",
          [](SequenceWriter* self, std::shared_ptr<Replay> replay, std::size_t burn_in,
             std::size_t length, std::size_t n, double gamma, float max_share, bool rescaled,
             std::size_t split) {
            new (self)
                SequenceWriter(replay, {burn_in, length, n, gamma, max_share, rescaled, split});
          },
          "replay"_a, "burn_in"_a, "length"_a, "n"_a, "gamma"_a, "max_share"_a, "rescaled"_a,
          "split"_a);
  nb::class_<BlockWriter, Writer>(module, "BlockWriter")
      .def(
          "__init__",
          [](BlockWriter* self, std::shared_ptr<Replay> replay, std::size_t length, std::size_t gap,
             std::size_t pool) { new (self) BlockWriter(replay, {length, gap, pool}); },
          "replay"_a, "length"_a, "gap"_a, "pool"_a);
  nb::class_<RolloutWriter, Writer>(module, "RolloutWriter")
      .def(
          "__init__",
          [](RolloutWriter* self, std::size_t steps, const Fields& observation,
             const Fields& decision) {
            new (self) RolloutWriter(steps, ToSpec(observation), ToSpec(decision));
          },
          "steps"_a, "observation"_a, "decision"_a)
      .def_prop_ro("filled", &RolloutWriter::filled)
      .def("start", &RolloutWriter::Start)
      .def("await_full", &RolloutWriter::AwaitFull, "timeout_s"_a, ReleaseGil())
      .def("close", &RolloutWriter::Close, "filled"_a)
      .def("windows",
           [](RolloutWriter& self) {
             return View(self.windows(), {2, self.steps(), self.envs()}, nb::find(self));
           })
      .def("items", [](RolloutWriter& self) {
        return View(self.items(), {self.steps(), self.envs()}, nb::find(self));
      });
  nb::class_<EpisodeWriter, Writer>(module, "EpisodeWriter")
      .def(nb::init<std::vector<std::size_t>, std::size_t>(), "shares"_a, "max_steps"_a)
      .def_prop_ro("missing", &EpisodeWriter::missing)
      .def_prop_ro("stalled", &EpisodeWriter::stalled)
      .def("unstall", &EpisodeWriter::Unstall)
      .def("take", [](EpisodeWriter& self) {
        auto [steps, ends] = self.Take();
        return std::pair(MoveToPython(std::move(steps)), MoveToPython(std::move(ends)));
      });

  nb::class_<Actor, Worker>(module, "Actor")
      .def("restart", &Actor::Restart, "seed"_a)
      .def("state", &ViewState<Actor>);

  nb::class_<PythonActor, Actor>(module, "PythonActor")
      .def(nb::init<nb::typed<nb::callable, void()>, std::shared_ptr<Replay>,
                    std::shared_ptr<Progress>>(),
           "step"_a, "replay"_a, "progress"_a);

  nb::class_<EnvActor, Actor>(module, "EnvActor")
      .def(
          "__init__",
          [](EnvActor* self, std::shared_ptr<VecEnv> env, std::shared_ptr<Function> policy,
             const Arrays& initial_state, std::shared_ptr<Writer> writer,
             std::shared_ptr<Progress> progress, bool shaped) {
            new (self) EnvActor(env, policy, CopyRows(initial_state, env->size()), writer, progress,
                                shaped);
          },
          "env"_a, "policy"_a, "initial_state"_a, "writer"_a, "progress"_a, "shaped"_a = true);
}

}  // namespace hucc::bindings
