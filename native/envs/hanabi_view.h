#pragma once

#include "envs/hanabi_game.h"

namespace hucc::hanabi {

// Encodes a game from one player's point of view. Players are numbered relative to that player, and
// the true colour c appears as `colors[c]`. The methods may skip bytes that are zero, so `out` must
// be zeroed first.
class View {
 public:
  View(const Rules& rules, const Game& game, int player, const Byte* colors)
      : rules_(rules), game_(game), player_(player), colors_(colors) {}

  static int CanonicalSize(const Rules& rules);
  static int MoveSize(const Rules& rules);

  // Writes OpenSpiel's canonical observation, [CanonicalSize]: the other players' hands, the board,
  // the discards, the last move, and the knowledge from hints.
  void Canonical(Byte* out) const;
  // Writes a move that was not played, [MoveSize]. It is encoded like the last move, but omits
  // anything that would reveal this player's own cards.
  void GreedyMove(const Move& move, Byte* out) const { Encode(move, false, out); }
  // Writes each card's distribution, [players, hand_size, colours * ranks], scaled to 255. It is
  // based on the hints and on the number of copies that have not been played or discarded.
  void Beliefs(Byte* out) const;
  // Writes a label for each of this player's cards, [hand_size]: 1 if it is playable now, 2 if a
  // copy has already been played, and 3 if its rank is not playable yet.
  void OwnCards(Byte* out) const;

 private:
  int Seat(int offset) const { return (player_ + offset) % rules_.players; }
  int Offset(int seat) const { return (seat + rules_.players - player_) % rules_.players; }
  int Index(int color, int rank) const { return colors_[color] * rules_.ranks + rank; }

  // Each of these writes one section of the observation, and returns a pointer to its end.
  Byte* Hands(Byte* out) const;
  Byte* Board(Byte* out) const;
  Byte* Discards(Byte* out) const;
  Byte* Encode(const Move& move, bool was_played, Byte* out) const;
  Byte* Knowledge(Byte* out) const;

  // This is a copy, because the compiler must assume that a write through a byte pointer could
  // change a referenced object.
  const Rules rules_;
  const Game& game_;
  const int player_;
  const Byte* const colors_;
};

}  // namespace hucc::hanabi
