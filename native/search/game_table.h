#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "core/spec.h"
#include "search/public_tree.h"

namespace hucc {

// Two hands' numbers, which every CPU works on at once. A row of hands is padded to whole pairs.
using Pair = double __attribute__((vector_size(16)));

// A game that is small enough to solve, with its payoffs as matrices.
// Threads: any.
class GameTable {
 public:
  explicit GameTable(std::shared_ptr<const Game> game)
      : game_(std::move(game)), hands_(game_->hands()), pairs_((hands_ + 1) / 2) {
    Require(CountNodes(*game_, kWholeGame) <= PublicTree::kMostNodes, "the game is too large");
    payoffs_.resize(game_->situations() * 4 * hands_ * pairs_);
    for (int situation = 0; situation < game_->situations(); ++situation) {
      for (bool player : {false, true}) Tabulate({situation, player, true});
    }
    for (std::size_t i = 0; i < 2 * hands_; ++i) priors_.push_back(game_->Prior(i % hands_));
  }

  const Game& game() const { return *game_; }
  std::size_t hands() const { return hands_; }
  std::size_t pairs() const { return pairs_; }
  // [2, hands]: the beliefs at the start.
  const std::vector<double>& priors() const { return priors_; }
  // [the opponent's hand, the player's hand], times the hands' coupling.
  const Pair* Payoffs(PublicState end, int player) const { return &payoffs_[Offset(end, player)]; }

  // What a network is told of a public belief state: who acts, whose values are wanted, the
  // situation (one-hot), and each player's beliefs.
  std::size_t query_width() const { return 2 + game_->situations() + 2 * hands_; }

 private:
  std::size_t Offset(PublicState end, int player) const {
    return ((end.situation * 2 + end.player) * 2 + player) * hands_ * pairs_;
  }
  void Tabulate(PublicState end) {
    for (std::size_t first = 0; first < hands_; ++first) {
      for (std::size_t second = 0; second < hands_; ++second) {
        const double payoff = game_->Payoff(end, first, second) * game_->Coupling(first, second);
        payoffs_[Offset(end, 0) + second * pairs_ + first / 2][first % 2] = payoff;
        payoffs_[Offset(end, 1) + first * pairs_ + second / 2][second % 2] = -payoff;
      }
    }
  }

  const std::shared_ptr<const Game> game_;
  const std::size_t hands_, pairs_;
  std::vector<Pair> payoffs_;
  std::vector<double> priors_;
};

}  // namespace hucc
