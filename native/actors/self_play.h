#pragma once

#include "actors/actor.h"
#include "replay/replay.h"
#include "search/subgames.h"

namespace hucc {

// ReBeL's self-play actor (Brown et al., 2020). It plays several games at once, and each step
// solves one subgame of each. A game then continues from a leaf that was sampled with the
// strategies of a random solver iteration.
//
// Each subgame adds two items to the `values` replay, one per player, and these count as the run's
// steps. "obs" is the root's query, and "target" is that player's mean values, [hands].
//
// If the `policies` replay is not null, it gets one item per decision node of the subgame. The
// fields are "obs", "legal" and "target". The target is the average strategy, [hands, actions], as
// float32 or as uint8 scaled to 255.
class SelfPlay : public Actor {
 public:
  // In each subgame, one player takes a uniformly random action with probability `exploration`.
  // Throws std::invalid_argument if a replay's fields don't match the game.
  SelfPlay(std::shared_ptr<Subgames> subgames, double exploration, std::shared_ptr<Replay> values,
           std::shared_ptr<Replay> policies, std::shared_ptr<Progress> progress);

  void Step() override;
  void ListState(StateViews& state) override;
  void Restart(std::uint64_t seed) override;

 private:
  bool AwaitInsert(Seconds timeout) override {
    return values_->rate_limiter().AwaitInsert(timeout);
  }
  void SampleNextRoot(std::size_t game);
  void SetRoot(std::size_t game, PublicState state);
  void WriteValues();
  void WritePolicies(const Profile& average);
  double* Beliefs(std::size_t game) { return &beliefs_[game * 2 * table_.hands()]; }

  const std::shared_ptr<Subgames> subgames_;
  const GameTable& table_;
  const double exploration_;
  const std::shared_ptr<Replay> values_, policies_;
  bool uint8_targets_ = false;

  Rng rng_;
  // The root of each game's next subgame.
  std::vector<std::int32_t> situations_;
  std::vector<std::uint8_t> players_;
  std::vector<double> beliefs_;
};

}  // namespace hucc
