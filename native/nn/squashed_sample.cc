#include "nn/squashed_sample.h"

#include <algorithm>

namespace hucc {

SquashedSample::SquashedSample(const float* moments, const float* noise, std::size_t rows,
                               std::size_t size, std::pair<float, float> log_std_range,
                               const Kernels& kernels)
    : rows_(rows), size_(size), scaled_noise_(noise, noise + rows * size), unclamped_(rows * size) {
  const std::size_t padded = (rows * size / kernels.block_rows + 1) * kernels.block_rows;
  for (auto* values : {&action_, &log_density_, &scaled_noise_}) values->resize(padded);
  const auto [min_log_std, max_log_std] = log_std_range;
  for (std::size_t row = 0, at = 0; row < rows; ++row, moments += 2 * size) {
    for (std::size_t i = 0; i < size; ++i, ++at) {
      action_[at] = moments[i];
      log_density_[at] = std::min(std::max(moments[size + i], min_log_std), max_log_std);
      unclamped_[at] = log_density_[at] == moments[size + i];
    }
  }
  kernels.squashed_sample(action_.data(), log_density_.data(), scaled_noise_.data(), padded);
}

void SquashedSample::Backward(const float* d_action, const float* d_log_density,
                              float* d_moments) const {
  for (std::size_t row = 0, at = 0; row < rows_; ++row, d_moments += 2 * size_) {
    for (std::size_t i = 0; i < size_; ++i, ++at) {
      const float action = action_[at];
      const float d_mean = d_action[at] * (1 - action * action) + d_log_density[at] * 2 * action;
      d_moments[i] = d_mean;
      d_moments[size_ + i] = unclamped_[at] * (d_mean * scaled_noise_[at] - d_log_density[at]);
    }
  }
}

}  // namespace hucc
