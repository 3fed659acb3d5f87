// The rules of Hanabi. Moves are numbered as in OpenSpiel: discards, plays, colour hints and rank
// hints, where hints go first to the next player. One more number is for players who must wait.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/rng.h"

namespace hucc::hanabi {

using Byte = std::uint8_t;

constexpr int kMost = 5;  // players, colours, ranks, and cards in a hand
constexpr int kLargestDeck = 50;

struct Rules {
  // After the last life, `bomb` 0 scores nothing, 1 keeps the score, and -1 takes one off it.
  Rules(int players, int colors, int ranks, int hand_size, int hints, int lives, int bomb);

  int Copies(int rank) const { return rank == 0 ? 3 : rank == ranks - 1 ? 1 : 2; }

  int players, colors, ranks, hand_size, hints, lives, bomb;
  int deck = 0;
  int first_color_hint, first_rank_hint, pass;  // move numbers
};

struct Card {
  Byte color, rank;
  Byte colors, ranks;              // bits: what hints have left possible
  Byte color_hinted, rank_hinted;  // whether one has named it
};

// A move, with what it shows.
struct Move {
  enum Kind : Byte { kNone, kPlay, kDiscard, kColorHint, kRankHint };
  Kind kind;
  Byte player, target, slot;
  Byte color, rank;  // of the card, or the one hinted
  Byte touched;      // bits: the slots that a hint points at
  Byte scored, gained_hint;
};

// Plain bytes, whose layout is part of the checkpoint format.
struct Game {
  void Deal(const Rules& rules, Rng& rng);
  // Writes a byte for each move, `rules.pass` included.
  void ListLegal(const Rules& rules, int player, Byte* legal) const;
  // What the current player's move would do. Throws if it is not legal.
  Move Foresee(const Rules& rules, std::int64_t number) const;
  void Apply(const Rules& rules, const Move& move);
  bool IsOver(const Rules& rules) const;
  int Score(const Rules& rules) const;

  Byte deck[kLargestDeck];  // colour * ranks + rank, in the order of drawing
  Byte drawn, mover, hints, lives, turns_left, played;
  Byte fireworks[kMost], discarded[kMost][kMost], held[kMost];
  Card hands[kMost][kMost];
  Move last;

 private:
  void Draw(const Rules& rules, int player);
};

static_assert(std::is_trivial_v<Game> && sizeof(Game) == 250);

}  // namespace hucc::hanabi
