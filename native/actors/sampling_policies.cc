#include "actors/sampling_policies.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace hucc {
namespace {

Spec FurtherOutputs(const Function& network) {
  Require(!network.outputs().empty(), "a policy's network must have at least one output");
  return {network.outputs().begin() + 1, network.outputs().end()};
}

std::size_t CountLogits(const std::vector<std::size_t>& sizes) {
  std::size_t total = 0;
  for (const std::size_t size : sizes) {
    Require(size > 0 && size < (1u << 30), "an action's number of values is out of range");
    total += size;
  }
  return total;
}

}  // namespace

SamplingPolicy::SamplingPolicy(std::shared_ptr<Function> network, std::size_t parameters,
                               const Spec& more_inputs, const Spec& outputs)
    : Function(
          [&] {  // the network may read a mask too, so a name can appear twice
            Spec inputs = network->inputs();
            inputs.insert(inputs.end(), more_inputs.begin(), more_inputs.end());
            return inputs;
          }(),
          Join(outputs, FurtherOutputs(*network))),
      network_(std::move(network)) {
  Require(network_->outputs()[0].dtype == kDTypeOf<float> && width() >= parameters,
          "the network's first output must have a float32 for each parameter of the distribution");
}

void SamplingPolicy::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  scores_.resize(rows * width());
  const Outputs further = out.last(network_->outputs().size() - 1);
  network_outputs_.assign(1, reinterpret_cast<std::byte*>(scores_.data()));
  network_outputs_.insert(network_outputs_.end(), further.begin(), further.end());
  const std::size_t network_inputs = network_->inputs().size();
  network_->Call(in.first(network_inputs), network_outputs_, rows, rng);
  Require(std::ranges::all_of(scores_, [](float score) { return std::isfinite(score); }),
          "the policy's output is NaN or infinite. Either an observation contains NaN or infinity, "
          "or training diverged");
  Sample(scores_.data(), in.subspan(network_inputs), out, rows, rng);
}

Categorical::Categorical(std::shared_ptr<Function> network, Options options)
    : SamplingPolicy(std::move(network), CountLogits(options.sizes),
                     options.mask ? Spec{*options.mask} : Spec{},
                     {options.action, FieldOf<float>("log_prob")}),
      options_(std::move(options)),
      weights_(CountLogits(options_.sizes)) {
  const auto& [action, sizes, starts, mask] = options_;
  Require((action.dtype == kDTypeOf<std::int64_t> || action.dtype == kDTypeOf<std::int8_t>) &&
              action.elements() == sizes.size() && starts.size() == sizes.size(),
          "actions must be int64 or int8, with a size and a start for each element");
  Require(std::ranges::all_of(starts, [](auto start) { return std::in_range<int>(start); }),
          "an action's first value is out of range");
  Require(!mask || (mask->dtype.bytes == 1 && mask->bytes() == weights_.size()),
          "the action mask must have one byte for each logit");
}

void Categorical::Sample(const float* scores, Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  const auto* mask = options_.mask ? reinterpret_cast<const std::uint8_t*>(in[0]) : nullptr;
  auto* log_probs = reinterpret_cast<float*>(out[1]);
  const std::size_t elements = options_.sizes.size(), stride = width();
  for (std::size_t row = 0; row < rows; ++row) {
    const float* logits = scores + row * stride;
    log_probs[row] = 0;
    for (std::size_t element = 0; element < elements; ++element) {
      const std::size_t size = options_.sizes[element];
      const auto is_legal = [&](std::size_t i) { return !mask || mask[i]; };
      float best = -INFINITY, sum = 0;
      for (std::size_t i = 0; i < size; ++i) best = is_legal(i) ? std::max(best, logits[i]) : best;
      for (std::size_t i = 0; i < size; ++i) {
        sum += weights_[i] = best == -INFINITY ? 1 : is_legal(i) ? std::exp(logits[i] - best) : 0;
      }
      const std::size_t chosen = rng.Categorical(size, [&](auto i) { return weights_[i] / sum; });
      log_probs[row] += std::log(weights_[chosen] / sum);
      const std::int64_t action = options_.starts[element] + static_cast<std::int64_t>(chosen);
      const std::size_t at = row * elements + element;
      if (options_.action.dtype.bytes == 1) {
        reinterpret_cast<std::int8_t*>(out[0])[at] = static_cast<std::int8_t>(action);
      } else {
        reinterpret_cast<std::int64_t*>(out[0])[at] = action;
      }
      logits += size;
      if (mask) mask += size;
    }
  }
}

Gaussian::Gaussian(std::shared_ptr<Function> network, std::shared_ptr<const ModelLocker> locker,
                   Options options)
    : SamplingPolicy(std::move(network), options.low.size(), {},
                     {options.action, FieldOf<float>("log_prob"),
                      FieldOf<float>("unclipped", {options.low.size()})}),
      locker_(std::move(locker)),
      options_(std::move(options)),
      log_std_(IndexOf(locker_->spec(), FieldOf<float>(options_.log_std, {options_.low.size()}))) {
  const std::size_t size = options_.action.elements();
  Require(options_.action.dtype == kDTypeOf<float> && options_.shift.size() == size &&
              options_.scale.size() == size && options_.low.size() == size &&
              options_.high.size() == size,
          "actions must be float32, with a shift, a scale and two bounds for each element");
}

void Gaussian::Sample(const float* scores, Inputs, Outputs out, std::size_t rows, Rng& rng) {
  const ModelLocker::Snapshot latest = locker_->Latest();
  const auto* log_std = reinterpret_cast<const float*>(latest.weights->At(log_std_));
  auto* action = reinterpret_cast<float*>(out[0]);
  auto* log_probs = reinterpret_cast<float*>(out[1]);
  auto* unclipped = reinterpret_cast<float*>(out[2]);
  const double log_root_two_pi = std::log(2 * std::numbers::pi) / 2;
  for (std::size_t row = 0; row < rows; ++row) {
    const float* mean = scores + row * width();
    double log_prob = 0;
    for (std::size_t i = 0; i < options_.low.size(); ++i) {
      const double noise = rng.Normal();
      const auto sample = static_cast<float>(mean[i] + std::exp(log_std[i]) * noise);
      log_prob -= noise * noise / 2 + log_std[i] + log_root_two_pi;
      *unclipped++ = sample;
      const float scaled = options_.shift[i] + options_.scale[i] * sample;
      *action++ = std::min(std::max(scaled, options_.low[i]), options_.high[i]);
    }
    log_probs[row] = static_cast<float>(log_prob);
  }
}

}  // namespace hucc
