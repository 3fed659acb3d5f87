#pragma once

#include "envs/episodic_env.h"
#include "envs/hanabi_game.h"

namespace hucc {

// Games of Hanabi, a move a step. The reward is the change in the score. Observations and actions
// have a row for each player, and those who wait must pass.
//
// Observations: "obs.observation" (the canonical one), "obs.greedy_action" and "obs.beliefs" if
// they are asked for, "obs.action_mask" and "obs._own_cards". hanabi_view.h says what each holds.
class Hanabi final : public EpisodicEnv {
 public:
  struct Options {
    int max_moves = 0;  // a game that is not over by then forfeits its score; 0 for no limit
    bool sad = false;   // shows everyone the last mover's greedy move (Hu and Foerster, 2020)
    bool beliefs = false;
    bool other_play = false;  // all players but one see shuffled colours (Hu et al., 2020)
  };

  Hanabi(std::size_t size, const hanabi::Rules& rules, Options options);

  void Step() override;
  void Begin(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  const hanabi::Byte* ColorsOf(std::size_t env, int player) const;
  // From the move's number in a player's own colours.
  hanabi::Move Foresee(std::size_t env, std::size_t field) const;

  const hanabi::Rules rules_;
  const Options options_;
  hanabi::Game* const games_;
  hanabi::Move* const greedy_moves_;
  hanabi::Byte* const colors_;  // [envs, kMost players, kMost colours]: how each true one is shown
};

}  // namespace hucc
