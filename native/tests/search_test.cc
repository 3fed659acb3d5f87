#include <gtest/gtest.h>

#include "actors/self_play.h"
#include "core/batch_runner.h"
#include "envs/game_env.h"
#include "search/kuhn_poker.h"
#include "search/liars_dice.h"
#include "search/recursive_policy.h"
#include "tests/threads.h"

namespace hucc {
namespace {

// Returns a network whose outputs are all zero.
std::shared_ptr<Function> ZeroNetwork(const GameTable& table, std::size_t outputs) {
  return std::make_shared<BatchRunner>(Spec{FieldOf<float>("obs", {table.query_width()})},
                                       Spec{FieldOf<float>("output", {outputs})}, 50,
                                       [](auto&, auto&, std::size_t) {});
}

TEST(Solver, FindsTheValueOfKuhnPoker) {
  const auto table = std::make_shared<GameTable>(std::make_shared<KuhnPoker>());
  for (auto method : {Solver::Method::kCfr, Solver::Method::kFictitiousPlay}) {
    Solver solver(table, method, kWholeGame);
    solver.Start({}, table->priors().data());
    while (solver.iterations() < 4000) solver.Iterate(nullptr);
    EXPECT_NEAR(Evaluate(solver.Finish()).value, -1.0 / 18, 0.005);
  }
}

TEST(SelfPlay, ThreadsShareANetworkAndTwoReplays) {
  const auto game = std::make_shared<LiarsDice>(2, 2);
  const auto table = std::make_shared<GameTable>(game);
  const Field query = FieldOf<float>("obs", {table->query_width()});
  const auto values =
      std::make_shared<Replay>(Replay::Options{{query, FieldOf<float>("target", {3})}, 50});
  const auto policies = std::make_shared<Replay>(Replay::Options{
      {query, FieldOf<bool>("legal", {9}), FieldOf<std::uint8_t>("target", {3, 9})}, 50});
  const auto progress = std::make_shared<Progress>();
  const auto network = ZeroNetwork(*table, 3);
  InParallel(3, [&](int thread) {
    const auto subgames = std::make_shared<Subgames>(
        Subgames::Options{table, Solver::Method::kCfr, 1 + thread, 4}, network, 4);
    SelfPlay actor(subgames, 0.25, values, policies, progress);
    for (int step = 0; step < 10; ++step) actor.Step();

    PolicySum sum(subgames, 0, 0, 2, 2);
    while (sum.Advance()) {
    }
    double opening = 0;
    for (std::size_t bid = 1; bid <= 8; ++bid) opening += sum.sums().Hands(bid)[2];
    EXPECT_NEAR(opening, 2, 1e-9);

    double probabilities[9];
    ActionProbabilities(std::vector<Turn>{{{0, 3, 7}, 2, 0}}, *subgames, probabilities);
    EXPECT_EQ(probabilities[8], 1);
  });
  EXPECT_EQ(progress->steps(), 3 * 10 * 8);
  EXPECT_EQ(values->items().Read().end(), 3 * 10 * 8);

  Profile profile(table);
  profile.Start({}, table->priors().data(), kWholeGame);
  const Score uniform = Evaluate(profile);
  Imitate(*ZeroNetwork(*table, 3 * 9), profile);
  EXPECT_NEAR(Evaluate(profile).exploitability, uniform.exploitability, 1e-9);
}

TEST(GameEnv, TheLongestGameFitsItsHistory) {
  GameEnv env(64, std::make_shared<LiarsDice>(1, 1), "dice");
  const Batch& observation = env.buffers()->observation;
  const std::int8_t* legal = observation.Column<std::int8_t>("obs.action_mask", {3});
  for (int step = 0; step < 20; ++step) {
    for (std::size_t row = 0; row < 64; ++row) {
      env.buffers()->action.Column<std::int64_t>("action")[row] =
          std::find(legal + 3 * row, legal + 3 * row + 3, 1) - (legal + 3 * row);
    }
    env.Step();
    for (std::size_t row = 0; row < 64; ++row)
      EXPECT_EQ(env.reward()[row] != 0, env.terminated()[row]);
  }
}

}  // namespace
}  // namespace hucc
