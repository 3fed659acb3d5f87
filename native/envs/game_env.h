#pragma once

#include "envs/episodic_env.h"
#include "search/game.h"

namespace hucc {

// Presents a Game as a single-agent env, against an opponent who acts uniformly at random. The
// agent's seat is sampled for each episode. The observation has three fields:
//   - "obs." + `hand_key` is the agent's dice or cards.
//   - "obs.history" is both players' actions so far, padded with -1.
//   - "obs.action_mask" marks the legal actions. Step throws std::invalid_argument for any other.
class GameEnv final : public EpisodicEnv {
 public:
  GameEnv(std::size_t size, std::shared_ptr<const Game> game, const std::string& hand_key);

  void Step() override;
  void ResetEnv(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  std::span<std::int64_t> History(std::size_t env) const;
  PublicState CurrentState(std::size_t env) const;
  PublicState Play(std::size_t env, PublicState state, int action);
  PublicState PlayOpponent(std::size_t env, PublicState state);

  const std::shared_ptr<const Game> game_;
  std::uint32_t* const hands_;   // [envs, 2]
  bool* const agent_is_second_;  // [envs]
  std::int64_t* const histories_;
};

}  // namespace hucc
