#include "envs/hanabi_game.h"

#include <algorithm>

#include "core/spec.h"

namespace hucc::hanabi {
namespace {

constexpr Byte ToByte(auto value) { return static_cast<Byte>(value); }

void ApplyHint(Byte& possible, Byte& hinted, int value, bool is_touched) {
  possible &= ToByte(is_touched ? 1 << value : ~(1 << value));
  hinted |= is_touched;
}

}  // namespace

Rules::Rules(int players, int colors, int ranks, int hand_size, int hints, int lives, int bomb)
    : players(players),
      colors(colors),
      ranks(ranks),
      hand_size(hand_size),
      hints(hints),
      lives(lives),
      bomb(bomb) {
  for (int count : {players, colors, ranks, hand_size}) {
    Require(players >= 2 && count >= 1 && count <= kMaxCount,
            "Hanabi has 2 to 5 players, and 1 to 5 colours, ranks and cards in a hand");
  }
  Require(hints >= 1 && hints < 256 && lives >= 1 && lives < 256,
          "hints and lives must be from 1 to 255");
  Require(bomb >= -1 && bomb <= 1, "bomb must be -1, 0 or 1");
  for (int rank = 0; rank < ranks; ++rank) deck += colors * Copies(rank);
  Require(players * hand_size <= deck, "the deck is too small for the hands");
  first_color_hint = 2 * hand_size;
  first_rank_hint = first_color_hint + (players - 1) * colors;
  pass = first_rank_hint + (players - 1) * ranks;
}

void Game::Deal(const Rules& rules, Rng& rng) {
  *this = {};
  Byte* next = deck;
  for (int card = 0; card < rules.colors * rules.ranks; ++card) {
    next = std::fill_n(next, rules.Copies(card % rules.ranks), ToByte(card));
  }
  for (int i = rules.deck - 1; i > 0; --i) std::swap(deck[i], deck[rng.Below(i + 1)]);
  hints = ToByte(rules.hints);
  lives = ToByte(rules.lives);
  turns_left = ToByte(rules.players);
  for (int i = 0; i < rules.players * rules.hand_size; ++i) Draw(rules, i / rules.hand_size);
}

void Game::Draw(const Rules& rules, int player) {
  const int card = deck[drawn++];
  hands[player][hand_sizes[player]++] = {ToByte(card / rules.ranks),
                                         ToByte(card % rules.ranks),
                                         ToByte((1 << rules.colors) - 1),
                                         ToByte((1 << rules.ranks) - 1),
                                         0,
                                         0};
}

void Game::ListLegal(const Rules& rules, int player, Byte* legal) const {
  std::fill_n(legal, rules.pass, 0);
  legal[rules.pass] = player != current_player || IsOver(rules);
  if (legal[rules.pass]) return;
  std::fill_n(legal, hand_sizes[current_player], hints < rules.hints);
  std::fill_n(legal + rules.hand_size, hand_sizes[current_player], 1);
  for (int offset = 1; hints > 0 && offset < rules.players; ++offset) {
    const int target = (current_player + offset) % rules.players;
    for (const Card& card : std::span(hands[target], hand_sizes[target])) {
      legal[rules.first_color_hint + (offset - 1) * rules.colors + card.color] = 1;
      legal[rules.first_rank_hint + (offset - 1) * rules.ranks + card.rank] = 1;
    }
  }
}

Move Game::DecodeMove(const Rules& rules, std::int64_t number) const {
  const auto require = [number](bool is_legal) {
    if (!is_legal) Require(false, "Hanabi's move " + std::to_string(number) + " is not legal here");
  };
  require(number >= 0 && number < rules.pass);
  Move move{};
  move.player = current_player;
  if (number < rules.first_color_hint) {
    move.kind = number < rules.hand_size ? Move::kDiscard : Move::kPlay;
    move.slot = ToByte(number % rules.hand_size);
    require(move.slot < hand_sizes[current_player] &&
            (move.kind == Move::kPlay || hints < rules.hints));
    move.color = hands[current_player][move.slot].color;
    move.rank = hands[current_player][move.slot].rank;
    move.scored = move.kind == Move::kPlay && fireworks[move.color] == move.rank;
    const bool completes = move.scored && move.rank == rules.ranks - 1;
    move.gained_hint = (completes || move.kind == Move::kDiscard) && hints < rules.hints;
    return move;
  }
  const bool by_color = number < rules.first_rank_hint;
  const int index =
      static_cast<int>(number) - (by_color ? rules.first_color_hint : rules.first_rank_hint);
  const int values = by_color ? rules.colors : rules.ranks, value = index % values;
  move.kind = by_color ? Move::kColorHint : Move::kRankHint;
  move.target = ToByte((current_player + 1 + index / values) % rules.players);
  (by_color ? move.color : move.rank) = ToByte(value);
  for (int slot = 0; slot < hand_sizes[move.target]; ++slot) {
    const Card& card = hands[move.target][slot];
    move.touched |= ToByte(((by_color ? card.color : card.rank) == value) << slot);
  }
  require(hints > 0 && move.touched != 0);
  return move;
}

void Game::Apply(const Rules& rules, const Move& move) {
  if (drawn == rules.deck) --turns_left;
  if (move.kind == Move::kPlay || move.kind == Move::kDiscard) {
    Card* hand = hands[current_player];
    std::copy(hand + move.slot + 1, hand + hand_sizes[current_player], hand + move.slot);
    --hand_sizes[current_player];
    ++(move.scored ? fireworks[move.color] : discarded[move.color][move.rank]);
    played += move.scored;
    hints += move.gained_hint;
    if (move.kind == Move::kPlay && !move.scored) --lives;
    if (drawn < rules.deck && !IsOver(rules)) Draw(rules, current_player);
  } else {
    --hints;
    for (int slot = 0; slot < hand_sizes[move.target]; ++slot) {
      Card& card = hands[move.target][slot];
      const bool is_touched = move.touched >> slot & 1;
      move.kind == Move::kColorHint
          ? ApplyHint(card.colors, card.color_hinted, move.color, is_touched)
          : ApplyHint(card.ranks, card.rank_hinted, move.rank, is_touched);
    }
  }
  last = move;
  current_player = ToByte((current_player + 1) % rules.players);
}

bool Game::IsOver(const Rules& rules) const {
  return lives == 0 || turns_left == 0 || played == rules.colors * rules.ranks;
}

int Game::Score(const Rules& rules) const {
  if (lives > 0 || rules.bomb > 0) return played;
  return rules.bomb == 0 ? 0 : std::max(0, played - 1);
}

}  // namespace hucc::hanabi
