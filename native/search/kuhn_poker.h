#pragma once

#include "search/game.h"

namespace hucc {

// Kuhn poker (Kuhn, 1950), which has three cards, an ante of 1 and a single bet of 1. Action 0
// passes or folds, and action 1 bets or calls.
class KuhnPoker final : public Game {
 public:
  std::size_t hands() const override { return 3; }
  int actions() const override { return 2; }
  int situations() const override { return kPassBetBet + 1; }
  std::size_t longest_history() const override { return 2; }

  double Prior(std::size_t) const override { return 1.0 / 3; }
  double DealCorrection(std::size_t first, std::size_t second) const override {
    return first == second ? 0 : 1.5;
  }

  bool IsLegal(PublicState, int action) const override { return action == 0 || action == 1; }
  PublicState NextState(PublicState state, int action) const override {
    const int next = 2 * (state.situation + 1) + action;
    return {next, !state.player, next > kBet && next != kPassBet};
  }
  double Payoff(PublicState state, std::size_t first, std::size_t second) const override {
    if (state.situation == kBetPass) return 1;
    if (state.situation == kPassBetPass) return -1;
    return (first > second ? 1 : -1) * (state.situation == kPassPass ? 1 : 2);
  }

  std::span<const std::int64_t> Pieces(std::size_t hand) const override {
    return {kCards + hand, 1};
  }
  std::string InformationState(std::size_t hand, std::span<const int> history) const override {
    std::string text = std::to_string(hand);
    for (int action : history) text += "pb"[action];
    return text;
  }

 private:
  enum { kPass, kBet, kPassPass, kPassBet, kBetPass, kBetBet, kPassBetPass = 8, kPassBetBet };
  static constexpr std::int64_t kCards[] = {0, 1, 2};
};

}  // namespace hucc
