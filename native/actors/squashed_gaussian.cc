#include "actors/squashed_gaussian.h"

#include <algorithm>

namespace hucc {

SquashedGaussian::SquashedGaussian(std::shared_ptr<Function> network,
                                   std::shared_ptr<const Progress> progress, Options options)
    : Function(options.log_std_range ? network->inputs()
                                     : Join(network->inputs(), {FieldOf<float>("noise")}),
               {options.action}),
      network_(std::move(network)),
      progress_(std::move(progress)),
      options_(std::move(options)) {
  const std::size_t size = options_.action.elements();
  Require(options_.action.dtype == kDTypeOf<float> && options_.low.size() == size &&
              options_.high.size() == size,
          "actions must be float32, with a lower and an upper bound for each element");
  Require(network_->outputs() ==
              Spec{FieldOf<float>("output", {options_.log_std_range ? 2 * size : size})},
          "the network must output a mean, and any log standard deviation, for each element of the "
          "action");
}

void SquashedGaussian::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  const std::size_t size = options_.low.size(), width = network_->outputs()[0].elements();
  moments_.resize(rows * width);
  const bool uniform = progress_->steps() < options_.random_steps;
  auto* const moments = reinterpret_cast<std::byte*>(moments_.data());
  network_->Call(in.first(network_->inputs().size()), {&moments, 1}, rows, rng);
  Require(std::ranges::all_of(moments_, [](float moment) { return std::isfinite(moment); }),
          "an action is NaN. Either an observation contains NaN or infinity, or training diverged");

  // Returns a sample in [-1, 1].
  const auto sample = [&](std::size_t row, std::size_t i) {
    const float mean = moments_[row * width + i];
    if (!options_.log_std_range) {
      const float stddev = reinterpret_cast<const float*>(in.back())[row];
      return std::min(std::max(std::tanh(mean) + stddev * rng.Normal(), -1.0), 1.0);
    }
    const auto [least, most] = *options_.log_std_range;
    const double stddev =
        std::exp(std::min(std::max(moments_[row * width + size + i], least), most));
    return std::tanh(mean + stddev * rng.Normal());
  };
  auto* action = reinterpret_cast<float*>(out[0]);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < size; ++i) {
      const double fraction = uniform ? rng.Uniform() : (1 + sample(row, i)) / 2;
      const double low = options_.low[i], high = options_.high[i];
      *action++ = static_cast<float>(low + fraction * (high - low));
    }
  }
}

}  // namespace hucc
