#pragma once

#include <utility>
#include <vector>

#include "nn/kernels.h"

namespace hucc {

// tanh of a Gaussian and each element's log-density, for the learner, with their gradient.
// `moments` is [rows, 2 * size]: the means, and then the logarithms of the standard deviations.
// Every other array is [rows, size].
// Threads: any.
class SquashedSample {
 public:
  SquashedSample(const float* moments, const float* noise, std::size_t rows, std::size_t size,
                 std::pair<float, float> log_std_range, const Kernels& kernels);

  std::size_t rows() const { return rows_; }
  std::size_t size() const { return size_; }
  const float* action() const { return action_.data(); }
  const float* log_density() const { return log_density_.data(); }

  void Backward(const float* d_action, const float* d_log_density, float* d_moments) const;

 private:
  const std::size_t rows_, size_;
  std::vector<float> action_, log_density_;
  std::vector<float> spread_;   // the noise, times the standard deviation
  std::vector<float> is_free_;  // 0 where the range held the deviation
};

}  // namespace hucc
