#pragma once

#include "envs/episodic_env.h"
#include "search/game.h"

namespace hucc {

// One seat of a game, drawn for each episode, against an opponent who acts at random. The
// observation is the hand's pieces under `hand_key`, "history", which is both players' actions and
// then -1, and "action_mask".
class GameEnv final : public EpisodicEnv {
 public:
  GameEnv(std::size_t size, std::shared_ptr<const Game> game, const std::string& hand_key);

  void Step() override;
  void Begin(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  std::span<std::int64_t> History(std::size_t env) const;
  PublicState Recount(std::size_t env) const;
  PublicState Play(std::size_t env, PublicState state, int action);
  PublicState Reply(std::size_t env, PublicState state);

  const std::shared_ptr<const Game> game_;
  std::uint32_t* const hands_;  // [envs, 2]
  bool* const second_;          // whether the agent has the second seat
  std::int64_t* const histories_;
};

}  // namespace hucc
