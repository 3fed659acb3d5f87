#pragma once

#include "search/profile.h"

namespace hucc {

// Solves a depth-limited subgame that is rooted at a public belief state, with linear CFR (Brown
// and Sandholm, 2019) or linear fictitious play (Brown et al., 2020). Updates alternate: each
// iteration updates one player.
// Threads: use from one thread at a time.
class Solver {
 public:
  enum class Method { kCfr, kFictitiousPlay };

  Solver(std::shared_ptr<const GameTable> table, Method method, int depth)
      : method_(method), depth_(depth), profile_(std::move(table)) {}

  // Starts a new subgame at `root`. `beliefs` is [2, hands].
  void Start(PublicState root, const double* beliefs);
  // Writes a query for each leaf whose value the next iteration needs, and returns their number.
  // `queries` must have room for [leaves, query_width].
  std::size_t WriteLeafQueries(float* queries);
  // Runs one iteration. `leaf_values` is [queries, hands], the value of each hand of the player
  // being updated. It may be null if the tree has no leaves.
  void Iterate(const float* leaf_values);

  std::int64_t iterations() const { return iterations_; }
  // Returns the strategies that the next iteration responds to. These are the current strategies in
  // CFR, and the average strategies in fictitious play.
  const Profile& profile() const { return profile_; }
  // Sets profile() to the average strategies, which are the ones that converge, and returns it.
  // Call Start before iterating again.
  const Profile& Finish();
  // Returns the unnormalized average strategies.
  const NodeValues& sums() const { return sums_; }
  // Returns the value of each of the player's hands at the root, averaged over the iterations.
  const double* MeanValues(int player) const { return mean_values_.Hands(player); }

 private:
  using Id = Profile::Id;
  using Node = Profile::Node;

  void MatchRegrets(const Node& node, Id id, double weight);
  void BestRespond(const Node& node, Id id);
  void AddToSums(int player, double weight);

  Method method_;
  int depth_;
  Profile profile_;
  std::int64_t iterations_ = 0;
  NodeValues values_, regrets_, sums_, mean_values_;
  std::vector<Id> queried_leaves_;
};

}  // namespace hucc
