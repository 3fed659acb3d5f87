#pragma once

#include "search/profile.h"

namespace hucc {

// Linear CFR (Brown and Sandholm, 2019) or linear fictitious play (Brown et al., 2020), from a
// public belief state to a given depth. An iteration updates one player, and they take turns.
// Threads: one at a time.
class Solver {
 public:
  enum class Method { kCfr, kFictitiousPlay };

  Solver(std::shared_ptr<const GameTable> table, Method method, int depth)
      : method_(method), depth_(depth), played_(std::move(table)) {}

  void Start(PublicState root, const double* beliefs);
  // Writes a query for each leaf that the next iteration needs, and returns how many.
  std::size_t Ask(float* queries);
  // `answers` are [queries, hands]: the values of the hands of the player whose turn it is.
  void Iterate(const float* answers);

  std::int64_t iterations() const { return iterations_; }
  // What the next iteration responds to: CFR's current strategies, or fictitious play's averages.
  const Profile& played() const { return played_; }
  // Makes those the averages, which are what converges. It cannot iterate again until Start.
  const Profile& Finish();
  // In proportion to the average strategies.
  const Rows& sums() const { return sums_; }
  // The root's values of the player's hands, averaged over the iterations.
  const double* MeanValues(int player) const { return mean_values_.Hands(player); }

 private:
  using Id = Profile::Id;
  using Node = Profile::Node;

  void MatchRegrets(const Node& node, Id id, double weight);
  void Respond(const Node& node, Id id);
  void AddToSums(int player, double weight);

  Method method_;
  int depth_;
  Profile played_;
  std::int64_t iterations_ = 0;
  Rows values_, regrets_, sums_, mean_values_;
  std::vector<Id> asked_;
};

}  // namespace hucc
