#pragma once

#include <array>

#include "core/function.h"
#include "envs/vec_env.h"

namespace hucc {

// Counts the visits to each hash code in a count-min sketch (Tang et al., 2017).
// Threads: thread-safe, except that the views from ListState may be used only while no thread calls
// Visit.
class StateCounts {
 public:
  static constexpr std::size_t kBits = 32;
  static constexpr std::array<std::int64_t, 6> kSizes = {999931, 999953, 999959,
                                                         999961, 999979, 999983};

  StateCounts();

  // Increments and returns the count of a code. The code's bits are the signs of `projection`,
  // [kBits].
  std::uint32_t Visit(const float* projection);
  // Estimates the number of distinct codes, as the mean number of nonzero buckets per table.
  double Distinct() const;
  void ListState(StateViews& state) { state.AddBatch("", tables_); }

 private:
  Batch tables_;  // one row, with one field per entry of kSizes
};

// Wraps an env with a count-based exploration bonus. It counts the state that each step reaches,
// and adds bonus / sqrt(count) to the outcome's "shaping". It shares the wrapped env's buffers.
class CountedEnv : public VecEnv {
 public:
  // `projection` maps fields of the observation to "output", [StateCounts::kBits] float32. Throws
  // std::invalid_argument if its fields differ.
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
