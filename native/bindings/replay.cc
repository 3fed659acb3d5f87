#include "bindings/conversion.h"
#include "replay/sampler.h"

namespace hucc::bindings {
namespace {

// A sample's item and step fields, and a second dict with its "ids" and "weights".
using Sampled = std::pair<Arrays, Arrays>;

std::optional<Sampled> MoveToPython(std::optional<Replay::Sample> drawn) {
  if (!drawn) return std::nullopt;
  const auto sample = std::make_shared<Replay::Sample>(std::move(*drawn));
  const nb::capsule owner = Owner(sample);
  const std::size_t rows = sample->items.rows();
  Arrays data = View(sample->items, {rows}, owner);
  data.update(View(sample->steps, {sample->steps.rows() / rows, rows}, owner));
  return Sampled{data, View(sample->draws, {rows}, owner)};
}

void BindRing(nb::module_& module) {
  nb::class_<Ring>(module, "Ring")
      .def_prop_ro("row_bytes",
                   [](const Ring& self) {
                     std::size_t bytes = 0;
                     for (const Field& field : self.spec()) bytes += field.bytes();
                     return bytes;
                   })
      .def(
          "bounds",
          [](Ring& self) {
            const Ring::View view = self.Read();
            return std::pair(view.first(), view.end());
          },
          ReleaseGil())
      .def(
          "copy",
          [](Ring& self, std::int64_t first, std::int64_t end) {
            auto [start, rows] = WithoutGil([&] { return self.Copy(first, end); });
            return std::pair(start, bindings::MoveToPython(std::move(rows)));
          },
          "first"_a, "end"_a)
      .def("restart_at", &Ring::RestartAt, "id"_a)
      .def(
          "append",
          [](Ring& self, const Arrays& arrays) {
            const Borrowed rows = BorrowRows(self.spec(), arrays);
            const nb::gil_scoped_release released;
            self.AppendAll(rows.columns, rows.rows);
          },
          "arrays"_a);
}

void Add(Replay& self, const Arrays& arrays, const std::optional<Vector<float>>& priorities) {
  Require(self.options().window == 0,
          "a replay whose items have windows of steps can only be filled by a writer");
  const Borrowed items = BorrowRows(self.options().item_fields, arrays);
  Require(!priorities || priorities->size() == items.rows,
          "there must be one priority for each item");
  const nb::gil_scoped_release released;
  self.Add(items.columns, nullptr, priorities ? priorities->data() : nullptr, items.rows);
}

Arrays SaveIndex(Replay& self) {
  const auto index = std::make_shared<Replay::Index>(WithoutGil([&] { return self.SaveIndex(); }));
  StateViews state;
  state.AddScalar("first", index->first);
  state.Add("masses", std::span(index->masses));
  state.AddScalar("largest_mass", index->largest_mass);
  state.Add("rng", index->rng.words());
  return View(state, Owner(index));
}

void RestoreIndex(Replay& self, std::int64_t first, const Vector<float>& masses, float largest_mass,
                  const nb::ndarray<const std::uint64_t, nb::shape<4>, nb::device::cpu>& rng) {
  Replay::Index index{first, {masses.data(), masses.data() + masses.size()}, largest_mass, Rng()};
  for (std::size_t i = 0; i < 4; ++i) index.rng.words()[i] = rng(i);
  self.RestoreIndex(index);
}

}  // namespace

void BindReplay(nb::module_& module) {
  BindRing(module);

  nb::class_<Replay>(module, "Replay")
      .def(
          "__init__",
          [](Replay* self, const Fields& item_fields, std::size_t capacity, float alpha, float beta,
             std::uint64_t seed, const Fields& step_fields, std::size_t step_capacity,
             std::size_t window, std::int64_t warmup, double samples_per_insert, double slack,
             std::vector<std::string> stacks) {
            new (self)
                Replay({ToSpec(item_fields), capacity, ToSpec(step_fields), step_capacity, window,
                        alpha, beta, seed, RateLimiter::Options{warmup, samples_per_insert, slack},
                        std::move(stacks)});
          },
          "item_fields"_a, "capacity"_a, "alpha"_a, "beta"_a, "seed"_a,
          "step_fields"_a = nb::dict(), "step_capacity"_a = 1, "window"_a = 0, "warmup"_a = 1,
          "samples_per_insert"_a = 0.0, "slack"_a = 0.0, "stacks"_a = std::vector<std::string>())
      .def("__len__", &Replay::size, ReleaseGil())
      .def_prop_ro("steps", &Replay::steps)
      .def_prop_ro("items", &Replay::items)
      .def_prop_ro("inserted", [](Replay& self) { return self.rate_limiter().counts().inserted; })
      .def_prop_ro("sampled", [](Replay& self) { return self.rate_limiter().counts().sampled; })
      .def_prop_ro("credit", [](Replay& self) { return self.rate_limiter().credit(); })
      .def(
          "count",
          [](Replay& self, std::int64_t inserted, std::int64_t sampled) {
            self.rate_limiter().Add({CheckedCount(inserted), CheckedCount(sampled)});
          },
          "inserted"_a, "sampled"_a)
      .def_prop_rw("largest_mass", &Replay::largest_mass, &Replay::set_largest_mass)
      .def("set_beta", &Replay::set_beta, "beta"_a)
      .def("add", &Add, "arrays"_a, "priorities"_a.none())
      .def(
          "sample",
          [](Replay& self, std::size_t rows) {
            return MoveToPython(WithoutGil([&] { return self.Draw(rows); }));
          },
          "rows"_a)
      .def(
          "update_priorities",
          [](Replay& self, const Vector<std::int64_t>& ids, const Vector<float>& priorities) {
            Require(ids.size() == priorities.size(), "there must be one priority for each id");
            const nb::gil_scoped_release released;
            self.UpdatePriorities(ids.data(), priorities.data(), ids.size());
          },
          "ids"_a, "priorities"_a)
      .def("save_index", &SaveIndex)
      .def("restore_index", &RestoreIndex, "first"_a, "masses"_a, "largest_mass"_a, "rng"_a);

  nb::class_<Sampler, Worker>(module, "Sampler")
      .def(nb::init<std::shared_ptr<Replay>, std::size_t, std::size_t>(), "replay"_a,
           "batch_size"_a, "prefetch"_a)
      .def(
          "next",
          [](Sampler& self, Seconds timeout) {
            return MoveToPython(WithoutGil([&] { return self.Next(timeout); }));
          },
          "timeout_s"_a);
}

}  // namespace hucc::bindings
