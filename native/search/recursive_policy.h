// ReBeL's test-time policy (Brown et al., 2020). One sample of the policy stops each subgame's
// solver at a random iteration 2j, with probability proportional to j + 1. It plays that
// iteration's strategy, and passes that strategy's beliefs to the subgames at the leaves. Passing
// the average strategy's beliefs instead would not be safe: the policy could be exploited.
#pragma once

#include "search/subgames.h"

namespace hucc {

// Sums samples of the policy over the whole game tree, weighting each by the acting player's own
// reach probability. Normalizing the sum gives the average policy.
// Threads: use from one thread at a time.
class PolicySum {
 public:
  // Sums the samples [first, end) out of `samples` in total. A sample depends only on its index,
  // `samples` and `seed`. Throws std::invalid_argument unless first <= end <= samples.
  PolicySum(std::shared_ptr<Subgames> subgames, std::uint64_t seed, std::size_t first,
            std::size_t end, std::size_t samples);

  // Runs a bounded amount of work, so that the caller can cancel between calls. Returns false once
  // the sum is complete.
  bool Advance();
  const PublicTree& tree() const { return full_tree_; }
  std::size_t hands() const { return subgames_->table().hands(); }
  const NodeValues& sums() const { return sums_; }

 private:
  struct Job {
    PublicTree::Id root;  // in the full tree
    std::size_t sample;
    // Both are [2, hands]. `reach` includes only each player's own action probabilities.
    std::vector<double> beliefs, reach;
  };

  void StartBatch();
  std::int64_t StopIterationOf(const Job& job) const;
  void Accumulate(const Job& job, const Profile& profile);

  const std::shared_ptr<Subgames> subgames_;
  const std::uint64_t seed_;
  std::size_t next_;
  const std::size_t end_, samples_;
  PublicTree full_tree_;
  NodeValues sums_;
  std::vector<Job> jobs_, batch_;  // the jobs that are waiting, and those being solved
  std::vector<std::int64_t> stops_;
};

// A decision that a player has to make. Turns with the same seed use the same sample of the policy.
struct Turn {
  std::vector<std::int64_t> history;
  std::size_t hand;
  std::uint64_t seed;
};
// Writes the policy's action probabilities, [turns, actions]. Throws std::invalid_argument if there
// are more turns than subgames, a hand does not exist, or a history is illegal or ends the game.
void ActionProbabilities(std::span<const Turn> turns, Subgames& subgames, double* probabilities);

// Sets `profile`, which must cover the whole game, to the strategies of a policy network. The
// network maps the acting player's query to logits, [hands, actions]. Throws std::invalid_argument
// if its fields don't match the game.
void Imitate(Function& network, Profile& profile);

}  // namespace hucc
