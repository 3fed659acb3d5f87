#include <gtest/gtest.h>

#include <algorithm>

#include "actors/env_actor.h"
#include "actors/epsilon_greedy.h"
#include "actors/n_step_writer.h"
#include "core/batch_runner.h"
#include "core/context.h"
#include "envs/cartpole.h"
#include "replay/sampler.h"
#include "tests/threads.h"

namespace hucc {
namespace {

constexpr std::size_t kWidth = 32;

// Adds items with consecutive tags. Every value in an item and in both of its steps equals its tag.
void AddTagged(Replay& replay, std::int64_t first_tag, std::size_t rows) {
  std::vector<std::int64_t> tags, windows;
  for (std::size_t r = 0; r < rows; ++r) tags.insert(tags.end(), kWidth, first_tag + r);
  const std::vector columns{AsBytes(tags.data())};
  const std::int64_t first = replay.steps().Append(columns, 0, rows);
  const std::int64_t second = replay.steps().Append(columns, 0, rows);
  for (std::int64_t r = 0; r < std::ssize(tags) / std::int64_t{kWidth}; ++r) {
    windows.insert(windows.end(), {first + r, second + r});
  }
  replay.Add(columns, windows.data(), std::vector<float>(rows, 1.5f).data(), rows);
}

void ExpectConsistent(const Replay::Sample& sample) {
  const std::size_t values = sample.items.rows() * kWidth;
  const auto* items = sample.items.Column<std::int64_t>("item", {kWidth});
  const auto* steps = sample.steps.Column<std::int64_t>("step", {kWidth});
  for (std::size_t i = 0; i < values; ++i) {
    const std::int64_t tag = items[i / kWidth * kWidth];
    ASSERT_TRUE(tag > 0 && items[i] == tag && steps[i] == tag && steps[values + i] == tag);
  }
}

class Overwriting : public testing::TestWithParam<float> {};

TEST_P(Overwriting, NeverTearsARowOrPairsAnItemWithOtherSteps) {
  Replay replay({.item_fields = {FieldOf<std::int64_t>("item", {kWidth})},
                 .capacity = 200,
                 .step_fields = {FieldOf<std::int64_t>("step", {kWidth})},
                 .step_capacity = 300,
                 .window = 2,
                 .alpha = GetParam(),
                 .beta = 0.4f});
  std::atomic<int> draws = 0;
  const auto busy = [&] { return draws < 500 || replay.rate_limiter().counts().inserted < 20'000; };
  InParallel(7, [&](int thread) {
    for (std::int64_t turn = 1; busy(); ++turn) {
      if (thread < 4) {
        AddTagged(replay, turn * 1000 + thread * 100, 1 + turn % 13);
      } else if (thread == 4) {  // reads the replay as saving a checkpoint does
        const auto [first, rows] = replay.steps().Copy(0, INT64_MAX);
        const auto* values = rows.Column<std::int64_t>("step", {kWidth});
        for (std::size_t i = 0; i < rows.rows() * kWidth; ++i) {
          ASSERT_EQ(values[i], values[i / kWidth * kWidth]);
        }
        EXPECT_LE(replay.SaveIndex().masses.size(), 200u);
      } else if (const auto sample = replay.Draw(16)) {
        ExpectConsistent(*sample);
        replay.UpdatePriorities(sample->draws.Column<std::int64_t>("ids"),
                                std::vector<float>(16, 0.5f).data(), 16);
        ++draws;
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(UniformAndPrioritized, Overwriting, testing::Values(0.f, 0.6f));

TEST(Replay, ItemsWithEvictedStepsDoNotBlockTheActors) {
  const auto replay = std::make_shared<Replay>(Replay::Options{
      .item_fields = {}, .capacity = 8, .window = 1, .rate_limit = {.samples_per_insert = 1}});
  const std::vector<std::int64_t> evicted(8, -1);
  replay->Add({}, evicted.data(), nullptr, 8);
  ASSERT_FALSE(replay->rate_limiter().AwaitInsert(Seconds{0}));
  EXPECT_FALSE(Sampler(replay, 8, 0).Next(Seconds{0}));
  EXPECT_TRUE(replay->rate_limiter().AwaitInsert(Seconds{0}));
}

TEST(RateLimiter, BlockedInsertsGoOnForAWholeTurn) {
  RateLimiter limiter({.warmup = 0, .samples_per_insert = 10, .slack = 20}, 4);
  const auto insert_until_blocked = [&] {
    int count = 0;
    for (; limiter.AwaitInsert(Seconds{0}); ++count) limiter.Add({.inserted = 1});
    return count;
  };
  EXPECT_FALSE(limiter.HoldsInsertsBeyond(0));
  EXPECT_EQ(insert_until_blocked(), 3);  // at first there is only the slack
  limiter.Add({.inserted = 97, .sampled = 1000});
  EXPECT_EQ(insert_until_blocked(), 7);  // the credit is 70, which is above 20 + 4 * 10
  EXPECT_TRUE(limiter.HoldsInsertsBeyond(49));
  EXPECT_FALSE(limiter.HoldsInsertsBeyond(50));
  limiter.Add({.sampled = 49});
  EXPECT_EQ(insert_until_blocked(), 0);
  limiter.Add({.sampled = 1});
  EXPECT_EQ(insert_until_blocked(), 5);
}

TEST(SumTree, NeverFindsALeafWithoutMass) {
  SumTree tree(1000);
  const float masses[] = {1e-20f, 3, 1e20f};
  std::size_t where[] = {17, 500, 730};
  tree.Set(where, masses);
  double points[] = {0, 1, 4, tree.total(), 2 * tree.total()};
  std::vector<std::size_t> found(5);
  tree.Find(points, found);
  EXPECT_EQ(found, (std::vector<std::size_t>{17, 500, 730, 730, 730}));
}

TEST(Training, ActorsPrefetcherAndLearnerHoldTheRatioThroughPauses) {
  constexpr int kThreads = 3, kEnvs = 8, kBatch = 32, kWarmup = 100, kRatio = 4, kSlack = 64;
  constexpr int kSteps = 3;
  const auto replay = std::make_shared<Replay>(
      Replay::Options{.item_fields = {FieldOf<std::int64_t>("action"), FieldOf<float>("reward"),
                                      FieldOf<float>("discount")},
                      .capacity = 500,
                      .step_fields = {FieldOf<float>("obs", {4})},
                      .step_capacity = 700,
                      .window = 2,
                      .alpha = 0.6f,
                      .beta = 0.4f,
                      .rate_limit = {kWarmup, kRatio, kSlack}});
  const auto progress = std::make_shared<Progress>();

  Context context(kTestTimeout);
  std::vector<std::shared_ptr<Actor>> actors;
  for (int thread = 0; thread < kThreads; ++thread) {
    auto network = std::make_shared<BatchRunner>(  // its outputs stay zero
        Spec{FieldOf<float>("obs", {4})}, Spec{FieldOf<float>("output", {2})}, kEnvs,
        [](const auto&, const auto&, std::size_t) {});
    actors.push_back(std::make_shared<EnvActor>(
        std::make_shared<CartPole>(kEnvs, 12),
        std::make_shared<EpsilonGreedy>(network, EpsilonGreedy::Options{}),
        Batch({FieldOf<float>("epsilon")}, kEnvs),
        std::make_shared<NStepWriter>(replay, kSteps, 0.9), progress));
    context.Start("actor", actors.back());
  }
  const auto sampler = std::make_shared<Sampler>(replay, kBatch, 2);
  context.Start("prefetcher", sampler);
  context.Resume();

  for (int update = 1; update <= 1000; ++update) {
    const auto sample = sampler->Next(kTestTimeout);
    ASSERT_TRUE(sample);
    replay->UpdatePriorities(sample->draws.Column<std::int64_t>("ids"),
                             sample->items.Column<float>("reward"), kBatch);
    if (update % 50 != 0) continue;

    ASSERT_TRUE(context.Pause(kTestTimeout));
    StateViews state;
    actors[0]->ListState(state);
    ASSERT_FALSE(state.views().empty());
    for (const auto& [field, data] : state.views()) {
      EXPECT_EQ(std::vector(data, data + field.bytes()).size(), field.bytes());  // reads every byte
    }
    const auto [inserted, sampled] = replay->rate_limiter().counts();
    const std::int64_t credit = kRatio * (inserted - kWarmup) - sampled;
    EXPECT_GE(credit, -kBatch);
    EXPECT_LE(credit, kSlack + kRatio * (16 + kThreads * kEnvs * (kSteps + 1)));
    EXPECT_LE(progress->steps() - inserted, kThreads * kEnvs * kSteps);
    context.Resume();
  }
  EXPECT_FALSE(context.Check());
}

}  // namespace
}  // namespace hucc
