#pragma once

#include <array>

#include "core/function.h"
#include "envs/vec_env.h"

namespace hucc {

// How often each hash code has been seen, in a count-min sketch (Tang et al., 2017).
// Threads: any, but use the listed state only while none visits.
class StateCounts {
 public:
  static constexpr std::size_t kBits = 32;
  static constexpr std::array<std::int64_t, 6> kSizes = {999931, 999953, 999959,
                                                         999961, 999979, 999983};

  StateCounts();

  // Counts the code that the signs of these kBits numbers spell, and returns its count so far.
  std::uint32_t Visit(const float* projection);
  // The mean number of buckets in use, which is nearly the number of distinct codes.
  double Distinct() const;
  void ListState(StateViews& state) { state.AddBatch("", tables_); }

 private:
  Batch tables_;  // one row; a field a size
};

// Counts the states that another env's steps reach, and adds bonus / sqrt(count) to their reward.
class CountedEnv : public VecEnv {
 public:
  // `projection` takes fields of the observation, and gives StateCounts::kBits floats.
  CountedEnv(std::shared_ptr<VecEnv> env, std::shared_ptr<Function> projection,
             std::shared_ptr<StateCounts> counts, float bonus);

  void Reset(std::uint64_t seed) override { env_->Reset(seed); }
  void Step() override;

 private:
  const std::shared_ptr<VecEnv> env_;
  const std::shared_ptr<Function> projection_;
  const std::shared_ptr<StateCounts> counts_;
  const float bonus_;
  const std::vector<const std::byte*> observation_, final_observation_;
  Batch reached_, projected_;
};

}  // namespace hucc
