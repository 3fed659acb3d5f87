#pragma once

#include "core/function.h"

namespace hucc {

// An epsilon-greedy policy over a Q network.
//
// The inputs are the network's inputs, then "epsilon", then the legal action mask if there is one.
//
// The outputs are "action", "action_value" (the Q-value of that action) and "value" (the largest
// legal Q-value). If `episodic` is true, "greedy_action" and "next.epsilon" follow. Last come all
// the network's outputs except its first, such as its recurrent state.
//
// The network's first output is the Q-values, or (V, A...) for a dueling network. In that case Q =
// V + m * A - mean(m * A), where m is the mask.
//
// Call throws std::invalid_argument if a Q-value is NaN or infinite.
class EpsilonGreedy : public Function {
 public:
  struct Options {
    bool dueling = false;
    std::int64_t first_action = 0;             // added to each action index
    std::optional<Field> mask = std::nullopt;  // one byte per action, nonzero if legal
    bool episodic = false;
    // If `episodic` is true, a negative epsilon is replaced by a random element of `ladder`. The
    // actor carries that value as "next.epsilon" until the episode ends.
    std::vector<float> ladder = {};
  };

  // Throws std::invalid_argument if the network's first output or the mask has the wrong layout.
  EpsilonGreedy(std::shared_ptr<Function> network, Options options);

  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

 private:
  // If kActions is nonzero, it is the number of actions, and the loop over them is unrolled.
  template <bool kMasked, bool kEpisodic, std::size_t kActions = 0>
  void SelectActions(Inputs in, Outputs out, std::size_t rows, Rng& rng) const;

  const std::shared_ptr<Function> network_;
  const Options options_;
  std::size_t width_;    // the size of the network's first output
  std::size_t actions_;  // the number of actions
  std::vector<float> scores_;
  std::vector<std::byte*> network_outputs_;
};

}  // namespace hucc
