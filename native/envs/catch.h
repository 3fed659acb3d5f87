#pragma once

#include <algorithm>

#include "envs/episodic_env.h"

namespace hucc {

// A ball starts in a random column and falls one row per step. A paddle starts in the middle of the
// bottom row, and actions 0, 1 and 2 move it left, keep it still and move it right. The reward is 1
// for catching the ball and -1 for missing it. The observation is the board, [rows, columns], with
// a 1 at the ball and at the paddle.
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
    Require(rows >= 2 && columns >= 1, "the board needs at least two rows and one column");
  }

  void Step() override {
    StepAll(*this, [this](std::size_t env) {
      const std::int64_t action = actions<std::int64_t>()[env];
      Require(action >= 0 && action <= 2, "Catch's actions are 0, 1 and 2");
      paddles_[env] = std::clamp<std::int64_t>(paddles_[env] + action - 1, 0, columns_ - 1);
      if (steps_[env] + 2 < rows_) return Result{0, false};
      return Result{paddles_[env] == balls_[env] ? 1.f : -1.f, true};
    });
  }

  void ResetEnv(std::size_t env) override {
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
