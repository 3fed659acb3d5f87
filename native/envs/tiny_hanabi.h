#pragma once

#include "envs/episodic_env.h"

namespace hucc {

// The two-step matrix game of Foerster et al. (2019). Each player holds one of two cards. The first
// player makes one of three moves, and the second player sees it and replies. Both get the same
// reward from a payoff table. The fourth action is to pass.
//
// Each player's "obs.observation" is their seat, their card and the first move, each one-hot. With
// `sad`, "obs.greedy_action" is the first player's greedy move.
class TinyHanabi final : public EpisodicEnv {
 public:
  TinyHanabi(std::size_t size, bool sad);

  void Step() override;
  void ResetEnv(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  const bool sad_;
  std::uint8_t* const cards_;  // [envs, players]
  std::uint8_t* const moves_;  // [envs, 2]: the first player's actual and greedy moves
};

}  // namespace hucc
