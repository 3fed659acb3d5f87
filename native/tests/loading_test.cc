// Tests restoring a replay from corrupt data.
#include <gtest/gtest.h>

#include <cstring>

#include "replay/replay.h"

namespace hucc {
namespace {

// Appends random rows. Most ids are close to `near`, because fully random ids would leave no live
// item to sample.
void AppendCorruptRows(Ring& ring, std::int64_t near, Rng& rng) {
  Batch rows(ring.spec(), rng.Below(40));
  const std::uint64_t corruption = rng.Below(4);
  for (std::size_t f = 0; f < rows.spec().size(); ++f) {
    const DType dtype = rows.spec()[f].dtype;
    for (std::size_t i = 0; i < rows.rows() * rows.spec()[f].elements(); ++i) {
      const float mass = static_cast<float>(rng.Uniform());
      std::uint64_t bits = near + rng.Below(30);
      if (dtype == kDTypeOf<float>) std::memcpy(&bits, &mass, sizeof mass);
      if (rng.Below(8) < corruption) bits = rng.Below(2) ? rng.Bits() : ~std::uint64_t{0};
      std::memcpy(rows.At(f) + i * dtype.bytes, &bits, dtype.bytes);
    }
  }
  ring.AppendAll(std::as_const(rows).columns(), rows.rows());
}

TEST(Loading, CorruptDataIsRejectedOrSampledWithinBounds) {
  int drawn = 0, rejected = 0;
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    Rng rng(seed);
    Replay replay({.item_fields = {FieldOf<std::uint8_t>("item", {3})},
                   .capacity = 1 + rng.Below(40),
                   .step_fields = {FieldOf<std::uint8_t>("frames", {3, 5})},
                   .step_capacity = 1 + rng.Below(40),
                   .window = rng.Below(3),
                   .alpha = static_cast<float>(rng.Below(2)),
                   .beta = 0.5,
                   .stacks = std::vector<std::string>(rng.Below(2), "frames")});
    const auto some_id = [&] { return static_cast<std::int64_t>(rng.Bits() >> rng.Below(64)); };
    try {
      const std::int64_t first_step = some_id(), first_item = some_id();
      replay.steps().RestartAt(first_step);
      replay.items().RestartAt(first_item);
      for (std::uint64_t chunks = rng.Below(3); chunks-- > 0;) {
        AppendCorruptRows(replay.steps(), first_step, rng);
        AppendCorruptRows(replay.items(), first_step, rng);
      }
      Replay::Index index{rng.Below(4) ? first_item : some_id(), {}, 1, Rng(seed)};
      index.masses.assign(rng.Below(60), rng.Below(20) ? 1.f : NAN);
      replay.RestoreIndex(index);
      const auto sample = replay.Draw(8);
      if (!sample) continue;
      const auto* ids = sample->draws.Column<std::int64_t>("ids");
      const std::vector<float> priorities(8, 2);
      replay.UpdatePriorities(ids, priorities.data(), 8);
      const Ring::View view = replay.items().Read();
      for (std::int64_t id : std::span(ids, 8)) {
        ASSERT_TRUE(id >= view.first() && id < view.end()) << "seed " << seed;
      }
      ++drawn;
    } catch (const std::invalid_argument&) {
      ++rejected;
    } catch (const std::runtime_error&) {  // every priority is zero
      ++rejected;
    }
  }
  EXPECT_GT(drawn, 500);
  EXPECT_GT(rejected, 100);
}

}  // namespace
}  // namespace hucc
