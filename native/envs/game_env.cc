#include "envs/game_env.h"

#include <algorithm>
#include <stdexcept>

namespace hucc {

GameEnv::GameEnv(std::size_t size, std::shared_ptr<const Game> game, const std::string& hand_key)
    : EpisodicEnv({FieldOf<std::int64_t>("obs." + hand_key, {game->Pieces(0).size()}),
                   FieldOf<std::int64_t>("obs.history", {game->longest_history()}),
                   FieldOf<std::int8_t>("obs.action_mask", {std::size_t(game->actions())})},
                  {FieldOf<std::int64_t>("action")},
                  {FieldOf<std::uint32_t>("hands", {2}), FieldOf<bool>("second"),
                   FieldOf<std::int64_t>("history", {game->longest_history() + 1})},
                  size, kNoLimit),
      game_(std::move(game)),
      hands_(state_.Column<std::uint32_t>("hands", {2})),
      agent_is_second_(state_.Column<bool>("second")),
      histories_(state_.Column<std::int64_t>("history", {game_->longest_history() + 1})) {
  Reset(0);
}

std::span<std::int64_t> GameEnv::History(std::size_t env) const {
  const std::size_t length = game_->longest_history() + 1;
  return {histories_ + env * length, length};
}

PublicState GameEnv::CurrentState(std::size_t env) const {
  PublicState state;
  for (std::int64_t action : History(env)) {
    if (action < 0) break;
    state = game_->NextState(state, static_cast<int>(action));
  }
  return state;
}

PublicState GameEnv::Play(std::size_t env, PublicState state, int action) {
  *std::ranges::find(History(env), -1) = action;
  return game_->NextState(state, action);
}

PublicState GameEnv::PlayOpponent(std::size_t env, PublicState state) {
  while (!state.over && state.player != agent_is_second_[env]) {
    const auto action = static_cast<int>(rng_.Below(game_->actions()));
    if (game_->IsLegal(state, action)) state = Play(env, state, action);
  }
  return state;
}

void GameEnv::Step() {
  StepAll(*this, [this](std::size_t env) {
    const std::int64_t action = actions<std::int64_t>()[env];
    PublicState state = CurrentState(env);
    if (action < 0 || action >= game_->actions() ||
        !game_->IsLegal(state, static_cast<int>(action))) {
      throw std::invalid_argument("the action " + std::to_string(action) + " is not legal here");
    }
    state = PlayOpponent(env, Play(env, state, static_cast<int>(action)));
    const double payoff =
        state.over ? game_->Payoff(state, hands_[2 * env], hands_[2 * env + 1]) : 0;
    return Result{static_cast<float>(agent_is_second_[env] ? 0 - payoff : payoff), state.over};
  });
}

void GameEnv::ResetEnv(std::size_t env) {
  const std::size_t count = game_->hands();
  const std::size_t first = rng_.Categorical(count, [&](auto hand) { return game_->Prior(hand); });
  const auto probability = [&](auto hand) {
    return game_->Prior(hand) * game_->DealCorrection(first, hand);
  };
  hands_[2 * env] = static_cast<std::uint32_t>(first);
  hands_[2 * env + 1] = static_cast<std::uint32_t>(rng_.Categorical(count, probability));
  agent_is_second_[env] = rng_.Below(2);
  std::ranges::fill(History(env), -1);
  PlayOpponent(env, {});
}

void GameEnv::Observe(std::size_t env, Batch& target) const {
  const auto row = [&](std::size_t field) {
    return reinterpret_cast<std::int64_t*>(target.At(field, env));
  };
  std::ranges::copy(game_->Pieces(hands_[2 * env + agent_is_second_[env]]), row(0));
  std::ranges::copy(History(env).first(game_->longest_history()), row(1));
  const PublicState state = CurrentState(env);
  for (int action = 0; action < game_->actions(); ++action) {
    target.At(2, env)[action] = std::byte{game_->IsLegal(state, action)};
  }
}

}  // namespace hucc
