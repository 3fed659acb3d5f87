#pragma once

#include "envs/hanabi_game.h"

namespace hucc::hanabi {

// A game as one player sees it. Players are counted from that one, and true colour c is shown as
// `colors[c]`. Each method writes only the bytes that are not zero.
class View {
 public:
  View(const Rules& rules, const Game& game, int player, const Byte* colors)
      : rules_(rules), game_(game), player_(player), colors_(colors) {}

  static int CanonicalSize(const Rules& rules);
  static int MoveSize(const Rules& rules);

  // OpenSpiel's: the others' hands, the board, the discards, the last move, and what hints have
  // said.
  void Canonical(Byte* out) const;
  // As the last move is, but without what would tell this player about its own cards.
  void Unmade(const Move& move, Byte* out) const { Encode(move, false, out); }
  // [players, hand, colours * ranks]: each card's chances out of 255, by hints and by the copies
  // that are neither played nor discarded.
  void Beliefs(Byte* out) const;
  // For each own card: 1 if it can be played, 2 if it has been, and 3 if it is for later.
  void OwnCards(Byte* out) const;

 private:
  int Seat(int offset) const { return (player_ + offset) % rules_.players; }
  int Offset(int seat) const { return (seat + rules_.players - player_) % rules_.players; }
  int Index(int color, int rank) const { return colors_[color] * rules_.ranks + rank; }

  // Each returns the end of its part.
  Byte* Hands(Byte* out) const;
  Byte* Board(Byte* out) const;
  Byte* Discards(Byte* out) const;
  Byte* Encode(const Move& move, bool was_made, Byte* out) const;
  Byte* Knowledge(Byte* out) const;

  const Rules rules_;  // a copy, as a write through a byte pointer might change the original
  const Game& game_;
  const int player_;
  const Byte* const colors_;
};

}  // namespace hucc::hanabi
