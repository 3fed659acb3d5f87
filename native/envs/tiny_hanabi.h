#pragma once

#include "envs/episodic_env.h"

namespace hucc {

// The two-step matrix game of Foerster et al. (2019). Each player holds one of two cards. The first
// makes one of three moves, the second sees it and replies, and both are paid by a table.
//
// A player's "obs.observation" is its seat, its card and the first move, each one-hot. With `sad`,
// "obs.greedy_action" is the first player's greedy move. The fourth action is to pass.
class TinyHanabi final : public EpisodicEnv {
 public:
  TinyHanabi(std::size_t size, bool sad);

  void Step() override;
  void Begin(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  const bool sad_;
  std::uint8_t* const cards_;  // [envs, players]
  std::uint8_t* const moves_;  // [envs, 2]: the first player's, and its greedy one
};

}  // namespace hucc
