#pragma once

#include <algorithm>

#include "envs/episodic_env.h"

namespace hucc {

// A ball falls a row a step from a random column. A paddle on the bottom row starts in the middle,
// and moves left, stays or moves right. Catching the ball pays 1, and missing it -1. The
// observation is the board, with a 1 for each.
class Catch final : public EpisodicEnv {
 public:
  Catch(std::size_t size, std::size_t rows, std::size_t columns)
      : EpisodicEnv({FieldOf<float>("obs", {rows, columns})}, {FieldOf<std::int64_t>("action")},
                    {FieldOf<std::int64_t>("ball"), FieldOf<std::int64_t>("paddle")}, size,
                    kNoLimit),
        rows_(rows),
        columns_(columns),
        balls_(state_.Column<std::int64_t>("ball")),
        paddles_(state_.Column<std::int64_t>("paddle")) {
    Require(rows >= 2 && columns >= 1, "the board needs two rows and a column");
  }

  void Step() override {
    StepEach(*this, [this](std::size_t env) {
      const std::int64_t action = actions<std::int64_t>()[env];
      Require(action >= 0 && action <= 2, "an action of Catch is 0, 1 or 2");
      paddles_[env] = std::clamp<std::int64_t>(paddles_[env] + action - 1, 0, columns_ - 1);
      if (steps_[env] + 2 < rows_) return Result{0, false};
      return Result{paddles_[env] == balls_[env] ? 1.f : -1.f, true};
    });
  }

  void Begin(std::size_t env) override {
    balls_[env] = rng_.Below(columns_);
    paddles_[env] = columns_ / 2;
  }

  void Observe(std::size_t env, Batch& target) const override {
    auto* board = reinterpret_cast<float*>(target.At(0, env));
    std::fill_n(board, rows_ * columns_, 0.f);
    board[steps_[env] * columns_ + balls_[env]] = 1;
    board[(rows_ - 1) * columns_ + paddles_[env]] = 1;
  }

 private:
  const std::int64_t rows_, columns_;
  std::int64_t *const balls_, *const paddles_;
};

}  // namespace hucc
