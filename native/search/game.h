#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace hucc {

// All that both players know and that still matters.
struct PublicState {
  std::int32_t situation = -1;  // below Game::situations(); -1 at the start
  std::uint8_t player = 0;      // who acts
  bool over = false;
};

// A zero-sum game in which two players are each dealt a private hand, and then act in public.
// Threads: any.
class Game {
 public:
  virtual ~Game() = default;

  virtual std::size_t hands() const = 0;
  virtual int actions() const = 0;
  virtual int situations() const = 0;
  // The most actions that come before a decision.
  virtual std::size_t longest_history() const = 0;

  // A deal has the chance Prior(first) * Prior(second) * Coupling(first, second).
  virtual double Prior(std::size_t hand) const = 0;
  virtual double Coupling(std::size_t, std::size_t) const { return 1; }

  virtual bool Allows(PublicState state, int action) const = 0;
  virtual PublicState After(PublicState state, int action) const = 0;
  // To player 0, who holds `first`, if the game is over in this state.
  virtual double Payoff(PublicState state, std::size_t first, std::size_t second) const = 0;

  // The dice or cards of a hand, in rising order. Hands are in the order of these.
  virtual std::span<const std::int64_t> Pieces(std::size_t hand) const = 0;
  // OpenSpiel's name for what the player to act knows.
  virtual std::string InformationState(std::size_t hand, std::span<const int> history) const = 0;
};

}  // namespace hucc
