#include "actors/squashed_gaussian.h"

#include <algorithm>

namespace hucc {

SquashedGaussian::SquashedGaussian(std::shared_ptr<Function> network,
                                   std::shared_ptr<const Progress> progress, Options options)
    : Function(network->inputs(), {options.action}),
      network_(std::move(network)),
      progress_(std::move(progress)),
      options_(std::move(options)) {
  const std::size_t size = options_.action.elements();
  Require(options_.action.dtype == kDTypeOf<float> && options_.low.size() == size &&
              options_.high.size() == size,
          "actions must be float32, with a lower and an upper bound for each element");
  Require(
      network_->outputs() == Spec{FieldOf<float>("output", {2 * size})},
      "the network must output a mean and a log standard deviation for each element of the action");
}

void SquashedGaussian::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  const std::size_t size = options_.low.size();
  moments_.resize(rows * 2 * size);
  const bool uniform = progress_->steps() < options_.random_steps;
  auto* const moments = reinterpret_cast<std::byte*>(moments_.data());
  network_->Call(in, {&moments, 1}, rows, rng);

  auto* action = reinterpret_cast<float*>(out[0]);
  const auto [min_log_std, max_log_std] = options_.log_std_range;
  for (std::size_t row = 0; row < rows; ++row) {
    const float *mean = moments_.data() + row * 2 * size, *log_std = mean + size;
    for (std::size_t i = 0; i < size; ++i) {
      Require(
          std::isfinite(mean[i] + log_std[i]),
          "an action is NaN. Either an observation contains NaN or infinity, or training diverged");
      const double stddev = std::exp(std::min(std::max(log_std[i], min_log_std), max_log_std));
      const double fraction =
          uniform ? rng.Uniform() : (1 + std::tanh(mean[i] + stddev * rng.Normal())) / 2;
      const double low = options_.low[i], high = options_.high[i];
      *action++ = static_cast<float>(low + fraction * (high - low));
    }
  }
}

}  // namespace hucc
