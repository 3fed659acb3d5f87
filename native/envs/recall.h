#pragma once

#include "envs/episodic_env.h"

namespace hucc {

// A memory task. The observation is [cues + 1], and the first one shows a one-hot cue. After
// `delay` steps, the last element is set to 1, and the action that equals the cue gets a reward of
// 1. All other observations and rewards are zero.
class Recall final : public EpisodicEnv {
 public:
  Recall(std::size_t size, std::size_t cues, std::int32_t delay)
      : EpisodicEnv({FieldOf<float>("obs", {cues + 1})}, {FieldOf<std::int64_t>("action")},
                    {FieldOf<std::uint32_t>("cue")}, size, kNoLimit),
        count_(cues),
        delay_(delay),
        cues_(state_.Column<std::uint32_t>("cue")) {}

  void Step() override {
    StepAll(*this, [this](std::size_t env) {
      const bool asked = steps_[env] >= delay_;
      return Result{asked && actions<std::int64_t>()[env] == cues_[env] ? 1.f : 0.f, asked};
    });
  }

  void ResetEnv(std::size_t env) override {
    cues_[env] = static_cast<std::uint32_t>(rng_.Below(count_));
  }

  void Observe(std::size_t env, Batch& target) const override {
    auto* observation = reinterpret_cast<float*>(target.At(0, env));
    for (std::size_t i = 0; i < count_; ++i) observation[i] = steps_[env] == 0 && i == cues_[env];
    observation[count_] = steps_[env] == delay_;
  }

 private:
  const std::size_t count_;
  const std::int32_t delay_;
  std::uint32_t* const cues_;
};

}  // namespace hucc
