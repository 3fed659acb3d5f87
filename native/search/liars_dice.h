#pragma once

#include <vector>

#include "search/game.h"

namespace hucc {

// Action a bids that both hands together hold 1 + a / faces dice that show 1 + a % faces. The
// highest face is wild. Bids rise, and the last action calls the last bid a lie. The situation is
// that bid. The order of a hand's dice cannot matter, so hands are sorted and their priors differ.
class LiarsDice final : public Game {
 public:
  static constexpr std::size_t kMostHands = 100'000;

  LiarsDice(int dice, int faces);

  std::size_t hands() const override { return priors_.size(); }
  int actions() const override { return bids_ + 1; }
  int situations() const override { return bids_ + 1; }
  std::size_t longest_history() const override { return bids_; }
  double Prior(std::size_t hand) const override { return priors_[hand]; }

  bool Allows(PublicState state, int action) const override;
  PublicState After(PublicState state, int action) const override;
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
