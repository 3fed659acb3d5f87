// ReBeL's policy (Brown et al., 2020). A sample of it stops each subgame at iteration 2j, with a
// chance in proportion to j + 1, plays what the solver then plays, and passes that strategy's
// beliefs on to the subgames at its leaves. Passing on the average's beliefs would not be safe.
#pragma once

#include "search/subgames.h"

namespace hucc {

// Adds up samples over a whole game, each weighted by the acting player's own reach.
// Threads: one at a time.
class PolicySum {
 public:
  // It takes samples [first, end) of `samples`, which depend on nothing else but the seed.
  PolicySum(std::shared_ptr<Subgames> subgames, std::uint64_t seed, std::size_t first,
            std::size_t end, std::size_t samples);

  // Does a little more of the work. False if none was left.
  bool Advance();
  const PublicTree& tree() const { return whole_; }
  std::size_t hands() const { return subgames_->table().hands(); }
  const Rows& sums() const { return sums_; }

 private:
  struct Job {
    PublicTree::Id root;  // in the whole tree
    std::size_t sample;
    std::vector<double> beliefs, reach;  // [2, hands]; the reach is by a player's own choices
  };

  void StartBatch();
  std::int64_t StopOf(const Job& job) const;
  void Absorb(const Job& job, const Profile& played);

  const std::shared_ptr<Subgames> subgames_;
  const std::uint64_t seed_;
  std::size_t next_;
  const std::size_t end_, samples_;
  PublicTree whole_;
  Rows sums_;
  std::vector<Job> jobs_, batch_;  // waiting, and being solved
  std::vector<std::int64_t> stops_;
};

// What a player faces. Rows with one seed follow one sample of the policy.
struct Turn {
  std::vector<std::int64_t> history;
  std::size_t hand;
  std::uint64_t seed;
};
// Writes the chance of each action, [turns, actions]. There is a subgame for each turn.
void ChancesAt(std::span<const Turn> turns, Subgames& subgames, double* chances);

// Makes a whole game's profile that of a policy network, which takes the acting player's query and
// gives logits [hands, actions].
void Imitate(Function& network, Profile& profile);

}  // namespace hucc
