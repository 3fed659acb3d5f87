#include "actors/epsilon_greedy.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hucc {
namespace {

Spec InputSpec(Spec spec, const EpsilonGreedy::Options& options) {
  spec.push_back(FieldOf<float>("epsilon"));
  if (options.mask) spec.push_back(*options.mask);
  return spec;
}

Spec OutputSpec(const Spec& network, const EpsilonGreedy::Options& options) {
  Require(!network.empty(), "a Q network must have at least one output");
  Spec spec{FieldOf<std::int64_t>("action"), FieldOf<float>("action_value"),
            FieldOf<float>("value")};
  if (options.episodic) {
    spec = Join(spec, {FieldOf<std::int64_t>("greedy_action"), FieldOf<float>("next.epsilon")});
  }
  return Join(spec, {network.begin() + 1, network.end()});
}

std::size_t RandomLegalAction(const std::uint8_t* mask, std::size_t legal, Rng& rng) {
  std::size_t action = 0;
  for (std::size_t skip = rng.Below(legal); !mask[action] || skip-- > 0;) ++action;
  return action;
}

}  // namespace

EpsilonGreedy::EpsilonGreedy(std::shared_ptr<Function> network, Options options)
    : Function(InputSpec(network->inputs(), options), OutputSpec(network->outputs(), options)),
      network_(std::move(network)),
      options_(std::move(options)) {
  const Spec& scores = network_->outputs();
  Require(scores[0].dtype == kDTypeOf<float> && scores[0].elements() > options_.dueling,
          "a Q network's first output must have one float32 for each action");
  Require(std::in_range<std::int32_t>(options_.first_action), "the first action is out of range");
  width_ = scores[0].elements();
  actions_ = width_ - options_.dueling;
  Require(!options_.mask || (options_.mask->dtype.bytes == 1 && options_.mask->bytes() == actions_),
          "the action mask must have one byte for each action");
}

void EpsilonGreedy::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  if (scores_.size() < rows * width_) scores_.resize(rows * width_);
  const Outputs extra_outputs = out.last(network_->outputs().size() - 1);
  network_outputs_.assign(1, reinterpret_cast<std::byte*>(scores_.data()));
  network_outputs_.insert(network_outputs_.end(), extra_outputs.begin(), extra_outputs.end());
  const std::size_t network_inputs = network_->inputs().size();
  network_->Call(in.first(network_inputs), network_outputs_, rows, rng);
  in = in.subspan(network_inputs);
  if (options_.episodic) {
    options_.mask ? SelectActions<true, true>(in, out, rows, rng)
                  : SelectActions<false, true>(in, out, rows, rng);
  } else if (actions_ == 2 && !options_.mask) {
    SelectActions<false, false, 2>(in, out, rows, rng);
  } else {
    options_.mask ? SelectActions<true, false>(in, out, rows, rng)
                  : SelectActions<false, false>(in, out, rows, rng);
  }
}

template <bool kMasked, bool kEpisodic, std::size_t kActions>
void EpsilonGreedy::SelectActions(Inputs in, Outputs out, std::size_t rows, Rng& caller_rng) const {
  Rng rng = caller_rng;  // a local copy can stay in registers
  const auto* epsilons = reinterpret_cast<const float*>(in[0]);
  const auto* masks = reinterpret_cast<const std::uint8_t*>(in[kMasked]);
  auto* actions = reinterpret_cast<std::int64_t*>(out[0]);
  auto* action_values = reinterpret_cast<float*>(out[1]);
  auto* values = reinterpret_cast<float*>(out[2]);
  const std::size_t count = kActions ? kActions : actions_, width = width_;
  const std::int64_t first_action = options_.first_action;
  const bool dueling = options_.dueling;
  const float inverse_count = 1 / static_cast<float>(count);

  int not_finite = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const float* scores = &scores_[row * width + dueling];
    const std::uint8_t* mask = kMasked ? masks + row * count : nullptr;
    std::size_t action = 0, legal = 0;
    float best = -INFINITY, sum = 0;
    for (std::size_t a = 0; a < count; ++a) {
      if (kMasked && !mask[a]) continue;
      // This uses arithmetic, because a branch would be mispredicted half of the time.
      action += (a - action) * (scores[a] > best);
      best = std::max(best, scores[a]);
      sum += scores[a];
      ++legal;
    }
    float epsilon = epsilons[row];
    if constexpr (kEpisodic) {
      const std::vector<float>& ladder = options_.ladder;
      if (epsilon < 0 && !ladder.empty()) epsilon = ladder[rng.Below(ladder.size())];
      reinterpret_cast<std::int64_t*>(out[3])[row] =
          first_action + static_cast<std::int64_t>(action);
      reinterpret_cast<float*>(out[4])[row] = epsilon;
    }
    if (rng.Uniform() < epsilon && legal > 0) {
      action = kMasked ? RandomLegalAction(mask, legal, rng) : rng.Below(count);
    }
    const float offset = dueling ? scores[-1] - sum * inverse_count : 0;
    not_finite |= !(std::abs(sum + offset) < INFINITY);
    actions[row] = first_action + static_cast<std::int64_t>(action);
    // An episode's last observation may have no legal action. In that case use the first action's
    // value, as the learner does.
    if (legal == 0) best = dueling ? 0 : scores[0];
    action_values[row] = (legal == 0 ? best : scores[action]) + offset;
    values[row] = best + offset;
  }
  caller_rng = rng;
  Require(!not_finite,
          "a Q-value is NaN or infinite. Either an observation contains NaN or infinity, or "
          "training diverged");
}

}  // namespace hucc
