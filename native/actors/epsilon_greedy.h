#pragma once

#include "core/function.h"

namespace hucc {

// An epsilon-greedy policy over a Q network.
//
// Inputs: the network's, then "epsilon", then the legal mask if there is one.
// Outputs: "action", "action_value" (its Q) and "value" (the largest legal Q); "greedy_action" and
// "next.epsilon" if it is `episodic`; and then the network's own after its first, such as its
// state. A dueling network gives (V, A...), and Q = V + mA - mean(mA) with m the mask.
class EpsilonGreedy : public Function {
 public:
  struct Options {
    bool dueling = false;
    std::int64_t first_action = 0;
    std::optional<Field> mask = std::nullopt;  // a byte an action; not zero where legal
    bool episodic = false;
    std::vector<float> ladder = {};  // if it is, a negative epsilon is replaced by one of these
  };

  EpsilonGreedy(std::shared_ptr<Function> network, Options options);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

 private:
  // With kActions, the number of actions is a constant, and its loop is unrolled.
  template <bool kMasked, bool kEpisodic, std::size_t kActions = 0>
  void Choose(Inputs in, Outputs out, std::size_t rows, Rng& rng) const;

  const std::shared_ptr<Function> network_;
  const Options options_;
  std::size_t width_;    // of the network's output
  std::size_t actions_;  // how many there are
  std::vector<float> scores_;
  std::vector<std::byte*> network_outputs_;
};

}  // namespace hucc
