#include "actors/epsilon_greedy.h"

#include <algorithm>
#include <cmath>

namespace hucc {
namespace {

Spec InputSpec(Spec spec, const EpsilonGreedy::Options& options) {
  spec.push_back(FieldOf<float>("epsilon"));
  if (options.mask) spec.push_back(*options.mask);
  return spec;
}

std::size_t RandomLegalAction(const std::uint8_t* mask, std::size_t legal, Rng& rng) {
  std::size_t action = 0;
  for (std::size_t skip = rng.Below(legal); !mask[action] || skip-- > 0;) ++action;
  return action;
}

}  // namespace

EpsilonGreedy::EpsilonGreedy(std::shared_ptr<Function> network, Options options)
    : Function(InputSpec(network->inputs(), options),
               {FieldOf<std::int64_t>("action"), FieldOf<float>("action_value"),
                FieldOf<float>("value")}),
      network_(std::move(network)),
      options_(std::move(options)) {
  const Spec& scores = network_->outputs();
  Require(scores.size() == 1 && scores[0].dtype == kDTypeOf<float> &&
              scores[0].elements() > options_.dueling,
          "a Q network must give one float32 output, with a value for each action");
  width_ = scores[0].elements();
  actions_ = width_ - options_.dueling;
  Require(!options_.mask || (options_.mask->dtype.bytes == 1 && options_.mask->bytes() == actions_),
          "the action mask must have one byte for each action");
}

void EpsilonGreedy::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  if (scores_.size() < rows * width_) scores_.resize(rows * width_);
  auto* const scores = reinterpret_cast<std::byte*>(scores_.data());
  const std::size_t network_inputs = network_->inputs().size();
  network_->Call(in.first(network_inputs), {&scores, 1}, rows, rng);
  in = in.subspan(network_inputs);
  options_.mask ? Choose<true>(in, out, rows, rng) : Choose<false>(in, out, rows, rng);
}

template <bool kMasked>
void EpsilonGreedy::Choose(Inputs in, Outputs out, std::size_t rows, Rng& rng) const {
  const auto* epsilons = reinterpret_cast<const float*>(in[0]);
  const auto* masks = reinterpret_cast<const std::uint8_t*>(in[kMasked]);
  auto* actions = reinterpret_cast<std::int64_t*>(out[0]);
  auto* action_values = reinterpret_cast<float*>(out[1]);
  auto* values = reinterpret_cast<float*>(out[2]);
  const std::size_t count = actions_;
  const bool dueling = options_.dueling;
  const float share = 1 / static_cast<float>(count);

  int not_finite = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const float* scores = &scores_[row * width_ + dueling];
    const std::uint8_t* mask = kMasked ? masks + row * count : nullptr;
    std::size_t action = 0, legal = 0;
    float best = -INFINITY, sum = 0;
    for (std::size_t a = 0; a < count; ++a) {
      if (kMasked && !mask[a]) continue;
      // Arithmetic, as a branch here is mispredicted half of the time.
      action += (a - action) * (scores[a] > best);
      best = std::max(best, scores[a]);
      sum += scores[a];
      ++legal;
    }
    if (rng.Uniform() < epsilons[row] && legal > 0) {
      action = kMasked ? RandomLegalAction(mask, legal, rng) : rng.Below(count);
    }
    const float offset = dueling ? scores[-1] - sum * share : 0;
    not_finite |= !(std::abs(sum + offset) < INFINITY);
    actions[row] = options_.first_action + static_cast<std::int64_t>(action);
    // An episode's last observation may allow no action. The learner then values the first too.
    if (legal == 0) best = dueling ? 0 : scores[0];
    action_values[row] = (legal == 0 ? best : scores[action]) + offset;
    values[row] = best + offset;
  }
  Require(!not_finite,
          "a Q-value is NaN or infinite: an observation holds such a number, or training diverged");
}

}  // namespace hucc
