#pragma once

#include "envs/episodic_env.h"
#include "envs/hanabi_game.h"

namespace hucc {

// Hanabi, with one move per step. The reward is the change in the score. Observations and actions
// have one row per player, and players must pass when it is not their turn. Step throws
// std::invalid_argument if the current player's move is illegal.
//
// The observation's fields are "obs.observation" (the canonical encoding), "obs.greedy_action"
// (with `sad`), "obs.beliefs" (with `beliefs`), "obs.action_mask" and "obs._own_cards".
// hanabi_view.h describes their contents.
class Hanabi final : public EpisodicEnv {
 public:
  struct Options {
    // A game that is not over after this many moves ends with a score of 0. 0 means no limit.
    int max_moves = 0;
    // Shows all players the previous player's greedy move, as in SAD (Hu and Foerster, 2020).
    bool sad = false;
    bool beliefs = false;
    // Permutes the colours for all players but one, as in Other-Play (Hu et al., 2020).
    bool other_play = false;
  };

  Hanabi(std::size_t size, const hanabi::Rules& rules, Options options);

  void Step() override;
  void ResetEnv(std::size_t env) override;
  void Observe(std::size_t env, Batch& target) const override;

 private:
  const hanabi::Byte* ColorsOf(std::size_t env, int player) const;
  // Decodes the current player's move from an action field, undoing their colour permutation.
  hanabi::Move DecodeMove(std::size_t env, std::size_t field) const;

  const hanabi::Rules rules_;
  const Options options_;
  hanabi::Game* const games_;
  hanabi::Move* const greedy_moves_;
  // [envs, kMaxCount players, kMaxCount colours]: the colour that a player sees for each true one.
  hanabi::Byte* const colors_;
};

}  // namespace hucc
