#pragma once

#include <vector>

#include "search/game.h"

namespace hucc {

// Two-player Liar's Dice. Action a bids that the two hands together have at least 1 + a / faces
// dice showing the face 1 + a % faces. The highest face is wild. Each bid must exceed the previous
// one, and the last action challenges the latest bid. PublicState::situation is the latest bid.
//
// The order of the dice is irrelevant, so hands are sorted, and their priors are not uniform.
class LiarsDice final : public Game {
 public:
  static constexpr std::size_t kMaxHands = 100'000;

  // `dice` is the number of dice per player. Throws std::invalid_argument if an argument is not
  // from 1 to 100, or if there would be more than kMaxHands hands.
  LiarsDice(int dice, int faces);

  std::size_t hands() const override { return priors_.size(); }
  int actions() const override { return bids_ + 1; }
  int situations() const override { return bids_ + 1; }
  std::size_t longest_history() const override { return bids_; }
  double Prior(std::size_t hand) const override { return priors_[hand]; }

  bool IsLegal(PublicState state, int action) const override;
  PublicState NextState(PublicState state, int action) const override;
  double Payoff(PublicState state, std::size_t first, std::size_t second) const override;

  std::span<const std::int64_t> Pieces(std::size_t hand) const override {
    return std::span(pieces_).subspan(hand * dice_, dice_);
  }
  std::string InformationState(std::size_t hand, std::span<const int> history) const override;

 private:
  void AddHand(std::span<const std::int64_t> hand);

  const int dice_, faces_;
  int bids_ = 0;
  std::vector<std::int64_t> pieces_;  // [hands, dice]
  std::vector<double> priors_;
};

}  // namespace hucc
