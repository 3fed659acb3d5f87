#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace hucc {

// The part of the public history that affects the rest of the game.
struct PublicState {
  std::int32_t situation = -1;  // a game-specific index below Game::situations(); -1 at the start
  std::uint8_t player = 0;      // the player to act
  bool over = false;
};

// The rules of a two-player zero-sum game in which each player is dealt a private hand and all
// actions are public.
// Threads: immutable, and therefore thread-safe.
class Game {
 public:
  virtual ~Game() = default;

  // The numbers of distinct hands, of actions, and of values of PublicState::situation.
  virtual std::size_t hands() const = 0;
  virtual int actions() const = 0;
  virtual int situations() const = 0;
  // Returns the maximum number of actions that can precede a decision.
  virtual std::size_t longest_history() const = 0;

  // The probability of a deal is Prior(first) * Prior(second) * DealCorrection(first, second). The
  // correction is 1 if the two hands are independent.
  virtual double Prior(std::size_t hand) const = 0;
  virtual double DealCorrection(std::size_t, std::size_t) const { return 1; }

  virtual bool IsLegal(PublicState state, int action) const = 0;
  virtual PublicState NextState(PublicState state, int action) const = 0;
  // Returns player 0's payoff in a terminal state, when player 0 holds the hand `first` and player
  // 1 holds `second`.
  virtual double Payoff(PublicState state, std::size_t first, std::size_t second) const = 0;

  // Returns the dice or cards of a hand in ascending order. Hands are numbered in the lexicographic
  // order of these lists.
  virtual std::span<const std::int64_t> Pieces(std::size_t hand) const = 0;
  // Returns OpenSpiel's information state string for the player to act, who holds `hand`.
  virtual std::string InformationState(std::size_t hand, std::span<const int> history) const = 0;
};

}  // namespace hucc
