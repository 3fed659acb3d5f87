#include "search/liars_dice.h"

#include <algorithm>

#include "core/spec.h"

namespace hucc {

LiarsDice::LiarsDice(int dice, int faces) : dice_(dice), faces_(faces) {
  Require(std::min(dice, faces) >= 1 && std::max(dice, faces) <= 100,
          "dice and faces must be from 1 to 100");
  bids_ = 2 * dice * faces;
  std::vector<std::int64_t> hand(dice, 1);
  while (true) {
    AddHand(hand);
    const auto highest = std::ranges::find(hand, faces);
    if (highest == hand.begin()) break;
    std::fill(highest - 1, hand.end(), highest[-1] + 1);
  }
}

void LiarsDice::AddHand(std::span<const std::int64_t> hand) {
  Require(hands() < kMaxHands, "the game has too many hands");
  double probability = 1;  // of the multinomial distribution
  for (int i = 0, alike = 0; i < dice_; ++i) {
    alike = i > 0 && hand[i] == hand[i - 1] ? alike + 1 : 1;
    probability *= (i + 1.0) / (alike * faces_);
  }
  priors_.push_back(probability);
  pieces_.insert(pieces_.end(), hand.begin(), hand.end());
}

bool LiarsDice::IsLegal(PublicState state, int action) const {
  return action > state.situation && action < bids_ + (state.situation >= 0);
}

PublicState LiarsDice::NextState(PublicState state, int action) const {
  const bool calls = action == bids_;
  return {calls ? state.situation : action, !state.player, calls};
}

double LiarsDice::Payoff(PublicState state, std::size_t first, std::size_t second) const {
  const auto matches = [&](std::int64_t die) {
    return die == 1 + state.situation % faces_ || die == faces_;
  };
  const auto count = std::ranges::count_if(Pieces(first), matches) +
                     std::ranges::count_if(Pieces(second), matches);
  const bool bid_holds = count > state.situation / faces_;
  // After a challenge, state.player is the player who made the bid.
  return bid_holds == (state.player == 0) ? 1 : -1;
}

std::string LiarsDice::InformationState(std::size_t hand, std::span<const int> history) const {
  std::string text;
  for (std::int64_t die : Pieces(hand)) text += std::to_string(die);
  for (int bid : history) {
    text += ' ' + std::to_string(1 + bid / faces_) + '-' + std::to_string(1 + bid % faces_);
  }
  return text;
}

}  // namespace hucc
