#include "envs/hanabi_view.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace hucc::hanabi {
namespace {

// The bits of each number, a byte each.
constexpr auto kBytesOf = [] {
  std::array<std::array<Byte, 8>, 1 << kMost> table{};
  for (std::size_t bits = 0; bits < table.size(); ++bits) {
    for (int i = 0; i < kMost; ++i) table[bits][i] = bits >> i & 1;
  }
  return table;
}();

void WriteBits(Byte* out, int bits, int count) {
  // A constant size is two moves, where any other is a call.
  count == kMost ? std::memcpy(out, &kBytesOf[bits], kMost)
                 : std::memcpy(out, &kBytesOf[bits], count);
}

Byte* Thermometer(Byte* out, int value, int size) {
  std::fill_n(out, value, 1);
  return out + size;
}

}  // namespace

int View::MoveSize(const Rules& r) {
  return 2 * r.players + 4 + r.colors + r.ranks + 2 * r.hand_size + r.colors * r.ranks + 2;
}

int View::CanonicalSize(const Rules& r) {
  const int kinds = r.colors * r.ranks, dealt = r.players * r.hand_size;
  const int hands = (dealt - r.hand_size) * kinds + r.players;
  const int board = r.deck - dealt + kinds + r.hints + r.lives;
  return hands + board + r.deck + MoveSize(r) + dealt * (kinds + r.colors + r.ranks);
}

void View::Canonical(Byte* out) const {
  Knowledge(Encode(game_.last, true, Discards(Board(Hands(out)))));
}

Byte* View::Hands(Byte* out) const {
  const int kinds = rules_.colors * rules_.ranks;
  for (int offset = 1; offset < rules_.players; ++offset, out += rules_.hand_size * kinds) {
    const int seat = Seat(offset);
    for (int slot = 0; slot < game_.held[seat]; ++slot) {
      const Card card = game_.hands[seat][slot];
      out[slot * kinds + Index(card.color, card.rank)] = 1;
    }
  }
  for (int offset = 0; offset < rules_.players; ++offset)
    *out++ = game_.held[Seat(offset)] < rules_.hand_size;
  return out;
}

Byte* View::Board(Byte* out) const {
  out =
      Thermometer(out, rules_.deck - game_.drawn, rules_.deck - rules_.players * rules_.hand_size);
  for (int color = 0; color < rules_.colors; ++color) {
    if (game_.fireworks[color] > 0) out[Index(color, game_.fireworks[color] - 1)] = 1;
  }
  out = Thermometer(out + rules_.colors * rules_.ranks, game_.hints, rules_.hints);
  return Thermometer(out, game_.lives, rules_.lives);
}

Byte* View::Discards(Byte* out) const {
  const int suit = rules_.deck / rules_.colors;
  for (int color = 0; color < rules_.colors; ++color) {
    Byte* next = out + colors_[color] * suit;
    for (int rank = 0; rank < rules_.ranks; ++rank) {
      const int gone = game_.discarded[color][rank];
      for (int copy = 0; copy < rules_.Copies(rank); ++copy) *next++ = copy < gone;
    }
  }
  return out + rules_.deck;
}

Byte* View::Encode(const Move& move, bool was_made, Byte* out) const {
  Byte *const kind = out + rules_.players, *const target = kind + 4;
  Byte *const color = target + rules_.players, *const rank = color + rules_.colors;
  Byte *const touched = rank + rules_.ranks, *const slot = touched + rules_.hand_size;
  Byte *const card = slot + rules_.hand_size, *const result = card + rules_.colors * rules_.ranks;
  if (move.kind == Move::kNone) return result + 2;
  out[Offset(move.player)] = kind[move.kind - Move::kPlay] = 1;
  if (move.kind == Move::kColorHint || move.kind == Move::kRankHint) {
    target[Offset(move.target)] = 1;
    (move.kind == Move::kColorHint ? color[colors_[move.color]] : rank[move.rank]) = 1;
    if (was_made || move.target != player_) WriteBits(touched, move.touched, rules_.hand_size);
  } else {
    slot[move.slot] = 1;
    if (was_made || move.player != player_) {
      card[Index(move.color, move.rank)] = 1;
      result[0] = move.scored;
      result[1] = move.scored && move.gained_hint;
    }
  }
  return result + 2;
}

Byte* View::Knowledge(Byte* out) const {
  const int colors = rules_.colors, ranks = rules_.ranks, kinds = colors * ranks;
  const int size = kinds + colors + ranks;
  for (int offset = 0; offset < rules_.players; ++offset, out += rules_.hand_size * size) {
    const int seat = Seat(offset);
    for (int slot = 0; slot < game_.held[seat]; ++slot) {
      const Card card = game_.hands[seat][slot];
      Byte* const own = out + slot * size;
      for (int color = 0; color < colors; ++color) {
        WriteBits(own + colors_[color] * ranks, card.ranks * (card.colors >> color & 1), ranks);
      }
      own[kinds + colors_[card.color]] = card.color_hinted;
      own[kinds + colors + card.rank] = card.rank_hinted;
    }
  }
  return out;
}

void View::Beliefs(Byte* out) const {
  const int kinds = rules_.colors * rules_.ranks;
  for (int offset = 0; offset < rules_.players; ++offset) {
    for (int slot = 0; slot < game_.held[Seat(offset)]; ++slot) {
      const Card card = game_.hands[Seat(offset)][slot];
      Byte* const own = out + (offset * rules_.hand_size + slot) * kinds;
      int total = 0;  // at least the card itself
      for (int color = 0; color < rules_.colors; ++color) {
        for (int rank = 0; (card.colors >> color & 1) && rank < rules_.ranks; ++rank) {
          const int left =
              rules_.Copies(rank) - game_.discarded[color][rank] - (rank < game_.fireworks[color]);
          total += own[Index(color, rank)] = static_cast<Byte>(left * (card.ranks >> rank & 1));
        }
      }
      const float scale = 255.f / static_cast<float>(total);
      for (int i = 0; i < kinds; ++i) own[i] = static_cast<Byte>(own[i] * scale + 0.5f);
    }
  }
}

void View::OwnCards(Byte* out) const {
  for (const Card& card : std::span(game_.hands[player_], game_.held[player_])) {
    const int next = game_.fireworks[card.color];
    *out++ = card.rank == next ? 1 : card.rank < next ? 2 : 3;
  }
}

}  // namespace hucc::hanabi
