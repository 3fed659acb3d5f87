#include "envs/hanabi_view.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace hucc::hanabi {
namespace {

// A lookup table that expands a bit mask to one byte per bit.
constexpr auto kBytesOf = [] {
  std::array<std::array<Byte, 8>, 1 << kMaxCount> table{};
  for (std::size_t bits = 0; bits < table.size(); ++bits) {
    for (int i = 0; i < kMaxCount; ++i) table[bits][i] = bits >> i & 1;
  }
  return table;
}();

void WriteBits(Byte* out, int bits, int count) {
  // A memcpy of constant size compiles to two moves, whereas a variable size needs a function call.
  count == kMaxCount ? std::memcpy(out, &kBytesOf[bits], kMaxCount)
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
  const int card_types = r.colors * r.ranks, dealt = r.players * r.hand_size;
  const int hands = (dealt - r.hand_size) * card_types + r.players;
  const int board = r.deck - dealt + card_types + r.hints + r.lives;
  return hands + board + r.deck + MoveSize(r) + dealt * (card_types + r.colors + r.ranks);
}

void View::Canonical(Byte* out) const {
  Knowledge(Encode(game_.last, true, Discards(Board(Hands(out)))));
}

Byte* View::Hands(Byte* out) const {
  const int card_types = rules_.colors * rules_.ranks;
  for (int offset = 1; offset < rules_.players; ++offset, out += rules_.hand_size * card_types) {
    const int seat = Seat(offset);
    for (int slot = 0; slot < game_.hand_sizes[seat]; ++slot) {
      const Card card = game_.hands[seat][slot];
      out[slot * card_types + Index(card.color, card.rank)] = 1;
    }
  }
  for (int offset = 0; offset < rules_.players; ++offset)
    *out++ = game_.hand_sizes[Seat(offset)] < rules_.hand_size;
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
      const int discarded_copies = game_.discarded[color][rank];
      for (int copy = 0; copy < rules_.Copies(rank); ++copy) *next++ = copy < discarded_copies;
    }
  }
  return out + rules_.deck;
}

Byte* View::Encode(const Move& move, bool was_played, Byte* out) const {
  Byte *const kind = out + rules_.players, *const target = kind + 4;
  Byte *const color = target + rules_.players, *const rank = color + rules_.colors;
  Byte *const touched = rank + rules_.ranks, *const slot = touched + rules_.hand_size;
  Byte *const card = slot + rules_.hand_size, *const result = card + rules_.colors * rules_.ranks;
  if (move.kind == Move::kNone) return result + 2;
  out[Offset(move.player)] = kind[move.kind - Move::kPlay] = 1;
  if (move.kind == Move::kColorHint || move.kind == Move::kRankHint) {
    target[Offset(move.target)] = 1;
    (move.kind == Move::kColorHint ? color[colors_[move.color]] : rank[move.rank]) = 1;
    if (was_played || move.target != player_) WriteBits(touched, move.touched, rules_.hand_size);
  } else {
    slot[move.slot] = 1;
    if (was_played || move.player != player_) {
      card[Index(move.color, move.rank)] = 1;
      result[0] = move.scored;
      result[1] = move.scored && move.gained_hint;
    }
  }
  return result + 2;
}

Byte* View::Knowledge(Byte* out) const {
  const int colors = rules_.colors, ranks = rules_.ranks, card_types = colors * ranks;
  const int size = card_types + colors + ranks;
  for (int offset = 0; offset < rules_.players; ++offset, out += rules_.hand_size * size) {
    const int seat = Seat(offset);
    for (int slot = 0; slot < game_.hand_sizes[seat]; ++slot) {
      const Card card = game_.hands[seat][slot];
      Byte* const card_out = out + slot * size;
      for (int color = 0; color < colors; ++color) {
        WriteBits(card_out + colors_[color] * ranks, card.ranks * (card.colors >> color & 1),
                  ranks);
      }
      card_out[card_types + colors_[card.color]] = card.color_hinted;
      card_out[card_types + colors + card.rank] = card.rank_hinted;
    }
  }
  return out;
}

void View::Beliefs(Byte* out) const {
  const int card_types = rules_.colors * rules_.ranks;
  for (int offset = 0; offset < rules_.players; ++offset) {
    for (int slot = 0; slot < game_.hand_sizes[Seat(offset)]; ++slot) {
      const Card card = game_.hands[Seat(offset)][slot];
      Byte* const card_out = out + (offset * rules_.hand_size + slot) * card_types;
      int total = 0;  // ends up positive, because the card itself is counted
      for (int color = 0; color < rules_.colors; ++color) {
        for (int rank = 0; (card.colors >> color & 1) && rank < rules_.ranks; ++rank) {
          const int left =
              rules_.Copies(rank) - game_.discarded[color][rank] - (rank < game_.fireworks[color]);
          total += card_out[Index(color, rank)] =
              static_cast<Byte>(left * (card.ranks >> rank & 1));
        }
      }
      const float scale = 255.f / static_cast<float>(total);
      for (int i = 0; i < card_types; ++i)
        card_out[i] = static_cast<Byte>(card_out[i] * scale + 0.5f);
    }
  }
}

void View::OwnCards(Byte* out) const {
  for (const Card& card : std::span(game_.hands[player_], game_.hand_sizes[player_])) {
    const int next = game_.fireworks[card.color];
    *out++ = card.rank == next ? 1 : card.rank < next ? 2 : 3;
  }
}

}  // namespace hucc::hanabi
