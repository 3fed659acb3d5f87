#pragma once

#include "actors/actor.h"
#include "replay/replay.h"
#include "search/subgames.h"

namespace hucc {

// ReBeL's self-play (Brown et al., 2020). A step solves a subgame of each of its games, and each
// game goes on from a leaf that was drawn at a random iteration.
//
// A subgame gives `values` two examples, which are the run's steps: the root's query as "obs", and
// that player's mean values as "target". It gives `policies`, if there is one, an item for each of
// its decisions: "obs", "legal", and the average strategy as "target", [hands, actions], in float32
// or in uint8 out of 255.
class SelfPlay : public Actor {
 public:
  // One player of each subgame acts at random with the chance `exploration`.
  SelfPlay(std::shared_ptr<Subgames> subgames, double exploration, std::shared_ptr<Replay> values,
           std::shared_ptr<Replay> policies, std::shared_ptr<Progress> progress);

  void Step() override;
  void ListState(StateViews& state) override;
  void Restart(std::uint64_t seed) override;

 private:
  bool AwaitRoom(Seconds timeout) override { return values_->pacer().AwaitInsert(timeout); }
  void MoveOn(std::size_t game);
  void Place(std::size_t game, PublicState state);
  void WriteValues();
  void WritePolicies(const Profile& average);
  double* Beliefs(std::size_t game) { return &beliefs_[game * 2 * table_.hands()]; }

  const std::shared_ptr<Subgames> subgames_;
  const GameTable& table_;
  const double exploration_;
  const std::shared_ptr<Replay> values_, policies_;
  bool in_bytes_ = false;

  Rng rng_;
  // Where each game's next subgame begins.
  std::vector<std::int32_t> situations_;
  std::vector<std::uint8_t> players_;
  std::vector<double> beliefs_;
};

}  // namespace hucc
