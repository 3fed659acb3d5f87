// The rules of Hanabi. Moves are numbered as in OpenSpiel: discards, plays, colour hints and then
// rank hints, with the hints to the next player first. One extra move, pass, is for players whose
// turn it is not.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/rng.h"

namespace hucc::hanabi {

using Byte = std::uint8_t;

constexpr int kMaxCount = 5;  // the maximum number of players, colours, ranks, and cards in a hand
constexpr int kMaxDeckSize = 50;

struct Rules {
  // `bomb` sets the score after the last life is lost: 0 scores zero, 1 keeps the score, and -1
  // subtracts one from it. Throws std::invalid_argument if an argument is out of range.
  Rules(int players, int colors, int ranks, int hand_size, int hints, int lives, int bomb);

  // Returns the number of cards of this rank in each colour.
  int Copies(int rank) const { return rank == 0 ? 3 : rank == ranks - 1 ? 1 : 2; }

  int players, colors, ranks, hand_size, hints, lives, bomb;
  int deck = 0;                                 // the number of cards
  int first_color_hint, first_rank_hint, pass;  // move numbers
};

struct Card {
  Byte color, rank;
  Byte colors, ranks;              // bit masks of the values that the hints still allow
  Byte color_hinted, rank_hinted;  // whether a hint has named the colour or the rank
};

// A move, and the information that it reveals.
struct Move {
  enum Kind : Byte { kNone, kPlay, kDiscard, kColorHint, kRankHint };
  Kind kind;
  Byte player, target, slot;
  Byte color, rank;  // of the played or discarded card, or the hinted value
  Byte touched;      // a bit mask of the slots that match a hint
  Byte scored, gained_hint;
};

// The state of one game. Its byte layout is part of the checkpoint format.
struct Game {
  void Deal(const Rules& rules, Rng& rng);
  // Writes the player's legal move mask, with one byte per move including `rules.pass`.
  void ListLegal(const Rules& rules, int player, Byte* legal) const;
  // Returns the effect of the current player's move `number`, without applying it. Throws
  // std::invalid_argument if the move is illegal.
  Move DecodeMove(const Rules& rules, std::int64_t number) const;
  void Apply(const Rules& rules, const Move& move);
  bool IsOver(const Rules& rules) const;
  int Score(const Rules& rules) const;

  Byte deck[kMaxDeckSize];  // colour * ranks + rank, in the order of drawing
  Byte drawn, current_player, hints, lives, turns_left, played;
  Byte fireworks[kMaxCount], discarded[kMaxCount][kMaxCount], hand_sizes[kMaxCount];
  Card hands[kMaxCount][kMaxCount];
  Move last;

 private:
  void Draw(const Rules& rules, int player);
};

static_assert(std::is_trivial_v<Game> && sizeof(Game) == 250);

}  // namespace hucc::hanabi
