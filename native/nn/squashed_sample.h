#pragma once

#include <utility>
#include <vector>

#include "nn/kernels.h"

namespace hucc {

// A reparameterized sample of a tanh-squashed Gaussian for the learner, with the log-density of
// each element and a backward pass. `moments` and `d_moments` are [rows, 2 * size]: the means,
// followed by the log standard deviations. Every other array is [rows, size].
// Threads: immutable, and therefore thread-safe.
class SquashedSample {
 public:
  // `noise` is standard normal. The log standard deviations are clamped to `log_std_range`.
  SquashedSample(const float* moments, const float* noise, std::size_t rows, std::size_t size,
                 std::pair<float, float> log_std_range, const Kernels& kernels);

  std::size_t rows() const { return rows_; }
  std::size_t size() const { return size_; }
  const float* action() const { return action_.data(); }
  const float* log_density() const { return log_density_.data(); }

  // Writes the gradient of the moments, given the gradients of the action and of the log-density.
  void Backward(const float* d_action, const float* d_log_density, float* d_moments) const;

 private:
  const std::size_t rows_, size_;
  std::vector<float> action_, log_density_;
  std::vector<float> scaled_noise_;  // the noise times the standard deviation
  std::vector<float> unclamped_;     // 0 where the log standard deviation was clamped, otherwise 1
};

}  // namespace hucc
