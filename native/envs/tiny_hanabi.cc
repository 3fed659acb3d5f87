#include "envs/tiny_hanabi.h"

namespace hucc {
namespace {

constexpr std::size_t kPlayers = 2, kCards = 2, kMoves = 3;
constexpr std::size_t kWidth = kPlayers + kCards + kMoves;

// Indexed by [first player's card][second player's card][first move][second move].
constexpr float kPayoffs[kCards][kCards][kMoves][kMoves] = {
    {{{10, 0, 0}, {4, 8, 4}, {10, 0, 0}}, {{0, 0, 10}, {4, 8, 4}, {0, 0, 10}}},
    {{{0, 0, 10}, {4, 8, 4}, {0, 0, 0}}, {{10, 0, 0}, {4, 8, 4}, {10, 0, 0}}}};

Spec ObservationSpec(bool sad) {
  Spec spec{FieldOf<std::uint8_t>("obs.observation", {kPlayers, kWidth})};
  if (sad) spec.push_back(FieldOf<std::uint8_t>("obs.greedy_action", {kPlayers, kMoves}));
  return Join(spec, {FieldOf<std::int8_t>("obs.action_mask", {kPlayers, kMoves + 1})});
}

}  // namespace

TinyHanabi::TinyHanabi(std::size_t size, bool sad)
    : EpisodicEnv(ObservationSpec(sad), TeamActions(kPlayers, sad),
                  {FieldOf<std::uint8_t>("cards", {kPlayers}), FieldOf<std::uint8_t>("moves", {2})},
                  size, kNoLimit),
      sad_(sad),
      cards_(state_.Column<std::uint8_t>("cards", {kPlayers})),
      moves_(state_.Column<std::uint8_t>("moves", {2})) {}

void TinyHanabi::ResetEnv(std::size_t env) {
  for (std::size_t p = 0; p < kPlayers; ++p)
    cards_[kPlayers * env + p] = static_cast<std::uint8_t>(rng_.Below(kCards));
}

void TinyHanabi::Observe(std::size_t env, Batch& target) const {
  const auto turn = static_cast<std::size_t>(steps_[env]);
  for (std::size_t p = 0; p < kPlayers; ++p) {
    std::size_t field = 0;
    const auto next = [&](std::size_t width) {
      return reinterpret_cast<std::uint8_t*>(target.At(field++, env)) + p * width;
    };
    const auto one_hot = [](std::uint8_t* bits, std::size_t count, std::size_t index) {
      for (std::size_t i = 0; i < count; ++i) bits[i] = i == index;
    };
    std::uint8_t* observation = next(kWidth);
    one_hot(observation, kPlayers, p);
    one_hot(observation + kPlayers, kCards, cards_[kPlayers * env + p]);
    one_hot(observation + kPlayers + kCards, kMoves, turn > 0 ? moves_[2 * env] : kMoves);
    if (sad_) one_hot(next(kMoves), kMoves, turn > 0 ? moves_[2 * env + 1] : kMoves);
    std::uint8_t* mask = next(kMoves + 1);
    for (std::size_t a = 0; a <= kMoves; ++a) mask[a] = (a < kMoves) == (p == turn);
  }
}

void TinyHanabi::Step() {
  StepAll(*this, [this](std::size_t env) {
    const std::size_t seat = kPlayers * env + (steps_[env] > 0);
    const std::uint64_t move = actions<std::uint64_t>()[seat],
                        greedy = actions<std::uint64_t>(sad_)[seat];
    Require(move < kMoves && greedy < kMoves, "the player whose turn it is must choose 0, 1 or 2");
    if (steps_[env] > 0) {
      return Result{kPayoffs[cards_[seat - 1]][cards_[seat]][moves_[2 * env]][move], true};
    }
    moves_[2 * env] = static_cast<std::uint8_t>(move);
    moves_[2 * env + 1] = static_cast<std::uint8_t>(greedy);
    return Result{0, false};
  });
}

}  // namespace hucc
