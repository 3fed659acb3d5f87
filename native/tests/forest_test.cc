#include "search/forest.h"

#include <gtest/gtest.h>

#include <numeric>

#include "actors/block_writer.h"
#include "actors/env_actor.h"
#include "core/batch_runner.h"
#include "envs/catch.h"
#include "tests/threads.h"

namespace hucc {
namespace {

TEST(Forest, SpendsEverySimulationOnALegalAction) {
  constexpr std::size_t kTrees = 3, kActions = 5;
  const bool legal[kTrees * kActions] = {1, 1, 1, 1, 1, 0, 0, 1, 0, 0, 0, 1, 0, 1, 1};
  Rng rng;
  std::vector<float> outputs(kTrees * (2 + kActions));
  for (std::size_t candidates : {0, 1, 3, 99}) {
    for (std::size_t simulations : {1, 2, 40}) {
      Forest forest({kActions, simulations, 0.9f, 2, true, 0.25f, 0.3f, candidates, 0.1f},
                    outputs.data(), legal, kTrees, 0);
      for (std::size_t i = 0; i < simulations; ++i) {
        for (float& output : outputs) output = static_cast<float>(40 * rng.Normal());
        forest.Simulate(outputs.data());
      }
      const Batch result = forest.Result();
      const float* visits = result.Column<float>("visits", {kActions});
      EXPECT_EQ(std::inner_product(visits, visits + kTrees * kActions, legal, 0.f),
                kTrees * simulations);
    }
  }
}

TEST(BlockWriter, ThreadsWriteEachStepOnceWhileAnotherSamples) {
  constexpr std::size_t kGap = 3, kEnvs = 2, kEpisodes = 50;
  const auto replay = std::make_shared<Replay>(Replay::Options{
      .item_fields = {FieldOf<std::int64_t>("steps"), FieldOf<bool>("terminated"),
                      FieldOf<float>("reward", {kGap}), FieldOf<std::int64_t>("action", {kGap})},
      .capacity = 64,
      .step_fields = {FieldOf<float>("obs", {10, 1})},
      .step_capacity = 128,
      .window = kGap + 1,
      .alpha = 1});
  const auto policy = std::make_shared<BatchRunner>(Spec{FieldOf<float>("obs", {10, 1})},
                                                    Spec{FieldOf<std::int64_t>("action")}, 4,
                                                    [](auto&, auto&, std::size_t) {});
  std::atomic<int> writing = 2;
  InParallel(3, [&](int thread) {
    if (thread < 2) {
      const auto writer = std::make_shared<BlockWriter>(replay, BlockWriter::Options{4, kGap, 2});
      EnvActor actor(std::make_shared<Catch>(kEnvs, 10, 1), policy, Batch({}, kEnvs), writer,
                     std::make_shared<Progress>());
      for (std::size_t step = 0; step < 9 * kEpisodes; ++step) actor.Step();
      --writing;
    }
    while (thread == 2 && writing > 0) {
      const auto sample = replay->Draw(1);
      if (!sample) continue;
      const float* reward = sample->items.Column<float>("reward", {kGap});
      const std::int64_t steps = *sample->items.Column<std::int64_t>("steps");
      ASSERT_EQ(reward[steps - 1], *sample->items.Column<bool>("terminated"));
    }
  });
  EXPECT_EQ(replay->items().Read().end(), 2 * kEnvs * 9 * kEpisodes);
}

}  // namespace
}  // namespace hucc
