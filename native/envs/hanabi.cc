#include "envs/hanabi.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "envs/hanabi_view.h"

namespace hucc {
namespace {

using hanabi::Byte, hanabi::Game, hanabi::kMaxCount, hanabi::Move, hanabi::Rules, hanabi::View;

Spec ObservationSpec(const Rules& rules, const Hanabi::Options& options) {
  Spec spec;
  const auto add = [&](const char* key, int width, DType dtype = kDTypeOf<Byte>) {
    spec.push_back({std::string("obs.") + key,
                    dtype,
                    {static_cast<std::size_t>(rules.players), static_cast<std::size_t>(width)}});
  };
  add("observation", View::CanonicalSize(rules));
  if (options.sad) add("greedy_action", View::MoveSize(rules));
  if (options.beliefs) add("beliefs", rules.players * rules.hand_size * rules.colors * rules.ranks);
  add("action_mask", rules.pass + 1, kDTypeOf<std::int8_t>);
  add("_own_cards", rules.hand_size);
  return spec;
}

Spec StateSpec() {
  return {FieldOf<Byte>("game", {sizeof(Game)}), FieldOf<Byte>("greedy_move", {sizeof(Move)}),
          FieldOf<Byte>("colors", {kMaxCount, kMaxCount})};
}

}  // namespace

Hanabi::Hanabi(std::size_t size, const Rules& rules, Options options)
    : EpisodicEnv(ObservationSpec(rules, options), TeamActions(rules.players, options.sad),
                  StateSpec(), size, kNoLimit),
      rules_(rules),
      options_(options),
      games_(reinterpret_cast<Game*>(state_.At(0))),
      greedy_moves_(reinterpret_cast<Move*>(state_.At(1))),
      colors_(reinterpret_cast<Byte*>(state_.At(2))) {}

const Byte* Hanabi::ColorsOf(std::size_t env, int player) const {
  return colors_ + (env * kMaxCount + player) * kMaxCount;
}

void Hanabi::ResetEnv(std::size_t env) {
  games_[env].Deal(rules_, rng_);
  greedy_moves_[env] = {};
  const int unshuffled = options_.other_play ? static_cast<int>(rng_.Below(rules_.players)) : 0;
  for (int player = 0; player < rules_.players; ++player) {
    Byte* colors = colors_ + (env * kMaxCount + player) * kMaxCount;
    std::iota(colors, colors + kMaxCount, Byte{0});
    if (!options_.other_play || player == unshuffled) continue;
    for (int i = rules_.colors - 1; i > 0; --i) std::swap(colors[i], colors[rng_.Below(i + 1)]);
  }
}

void Hanabi::Observe(std::size_t env, Batch& target) const {
  const Spec& spec = target.spec();
  for (std::size_t f = 0; f < spec.size(); ++f)
    std::memset(target.At(f, env), 0, target.row_bytes(f));
  for (int player = 0; player < rules_.players; ++player) {
    auto next = [&, field = std::size_t{0}]() mutable {
      Byte* row = reinterpret_cast<Byte*>(target.At(field, env));
      return row + player * spec[field++].shape[1];
    };
    const Byte* colors = ColorsOf(env, player);
    const View view(rules_, games_[env], player, colors);
    view.Canonical(next());
    if (options_.sad) view.GreedyMove(greedy_moves_[env], next());
    if (options_.beliefs) view.Beliefs(next());
    Byte* const legal = next();
    games_[env].ListLegal(rules_, player, legal);
    for (int other = 0; options_.other_play && other < rules_.players - 1; ++other) {
      Byte *hints = legal + rules_.first_color_hint + other * rules_.colors,
           true_color_hints[kMaxCount];
      std::copy_n(hints, rules_.colors, true_color_hints);
      for (int color = 0; color < rules_.colors; ++color)
        hints[colors[color]] = true_color_hints[color];
    }
    view.OwnCards(next());
  }
}

Move Hanabi::DecodeMove(std::size_t env, std::size_t field) const {
  const Game& game = games_[env];
  std::int64_t number = actions<std::int64_t>(field)[env * rules_.players + game.current_player];
  if (number >= rules_.first_color_hint && number < rules_.first_rank_hint) {
    const Byte* colors = ColorsOf(env, game.current_player);
    const std::int64_t shown = (number - rules_.first_color_hint) % rules_.colors;
    number += std::find(colors, colors + rules_.colors, shown) - colors - shown;
  }
  return game.DecodeMove(rules_, number);
}

void Hanabi::Step() {
  StepAll(*this, [this](std::size_t env) {
    Game& game = games_[env];
    const int before = game.Score(rules_);
    if (options_.sad) greedy_moves_[env] = DecodeMove(env, 1);
    game.Apply(rules_, DecodeMove(env, 0));
    const bool is_over = game.IsOver(rules_),
               forfeits = !is_over && steps_[env] + 1 == options_.max_moves;
    return Result{static_cast<float>((forfeits ? 0 : game.Score(rules_)) - before),
                  is_over || forfeits};
  });
}

}  // namespace hucc
