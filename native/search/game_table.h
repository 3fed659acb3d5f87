#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "core/spec.h"
#include "search/public_tree.h"

namespace hucc {

// The values of two hands, as a SIMD vector that every CPU supports. Arrays over hands are padded
// to a whole number of these pairs.
using Double2 = double __attribute__((vector_size(16)));

// A game that is small enough to solve, with its terminal payoffs precomputed as matrices.
// Threads: immutable, and therefore thread-safe.
class GameTable {
 public:
  // Throws std::invalid_argument if the game's public tree has too many nodes.
  explicit GameTable(std::shared_ptr<const Game> game)
      : game_(std::move(game)), hands_(game_->hands()), pairs_((hands_ + 1) / 2) {
    Require(CountNodes(*game_, kWholeGame) <= PublicTree::kMaxNodes, "the game is too large");
    payoffs_.resize(game_->situations() * 4 * hands_ * pairs_);
    for (int situation = 0; situation < game_->situations(); ++situation) {
      for (bool player : {false, true}) Tabulate({situation, player, true});
    }
    for (std::size_t i = 0; i < 2 * hands_; ++i) priors_.push_back(game_->Prior(i % hands_));
  }

  const Game& game() const { return *game_; }
  std::size_t hands() const { return hands_; }
  std::size_t pairs() const { return pairs_; }
  // Returns both players' beliefs at the start of the game, [2, hands].
  const std::vector<double>& priors() const { return priors_; }
  // Returns `player`'s payoffs in the terminal state `end`, multiplied by Game::DealCorrection. The
  // matrix is indexed by [opponent's hand, player's hand].
  const Double2* Payoffs(PublicState end, int player) const {
    return &payoffs_[Offset(end, player)];
  }

  // Returns the size of a query, which is the network's input for a public belief state. A query
  // holds the player to act, the player whose values are requested, the one-hot situation, and both
  // players' beliefs.
  std::size_t query_width() const { return 2 + game_->situations() + 2 * hands_; }

 private:
  std::size_t Offset(PublicState end, int player) const {
    return ((end.situation * 2 + end.player) * 2 + player) * hands_ * pairs_;
  }
  void Tabulate(PublicState end) {
    for (std::size_t first = 0; first < hands_; ++first) {
      for (std::size_t second = 0; second < hands_; ++second) {
        const double payoff =
            game_->Payoff(end, first, second) * game_->DealCorrection(first, second);
        payoffs_[Offset(end, 0) + second * pairs_ + first / 2][first % 2] = payoff;
        payoffs_[Offset(end, 1) + first * pairs_ + second / 2][second % 2] = -payoff;
      }
    }
  }

  const std::shared_ptr<const Game> game_;
  const std::size_t hands_, pairs_;
  std::vector<Double2> payoffs_;
  std::vector<double> priors_;
};

}  // namespace hucc
