#pragma once

#include "search/game_table.h"

namespace hucc {

// A [nodes, hands] array of doubles, with one row per node of a tree. operator[] returns a row as
// SIMD pairs, and Hands returns it as scalars.
class NodeValues {
 public:
  void Reset(std::size_t rows, std::size_t pairs) {
    values_.assign(rows * (pairs_ = pairs), Double2{});
  }
  Double2* operator[](std::size_t row) { return values_.data() + row * pairs_; }
  const Double2* operator[](std::size_t row) const { return values_.data() + row * pairs_; }
  double* Hands(std::size_t row) { return reinterpret_cast<double*>((*this)[row]); }
  const double* Hands(std::size_t row) const {
    return reinterpret_cast<const double*>((*this)[row]);
  }

 private:
  std::vector<Double2> values_;
  std::size_t pairs_ = 0;
};

// A strategy profile: both players' strategies on a public tree, and the resulting reach
// probability of each hand at each node.
// Threads: use from one thread at a time.
class Profile {
 public:
  using Id = PublicTree::Id;
  using Node = PublicTree::Node;

  // Added to reach probabilities, so that beliefs are defined after an action that no hand takes.
  static constexpr double kEpsilon = 1e-80;
  // A subtree with a smaller reach probability has no effect, so it is not evaluated or visited.
  static constexpr double kMinReach = 1e-40;

  explicit Profile(std::shared_ptr<const GameTable> table) : table_(std::move(table)) {}

  // Builds the tree from `root` down to `depth`, with uniform strategies. `beliefs` is [2, hands].
  void Start(PublicState root, const double* beliefs, int depth);
  // Sets the player's strategy in proportion to `weights`, or to uniform where all weights are
  // zero.
  void Adopt(int player, const NodeValues& weights);
  // Recomputes the player's reach probabilities. Call this after changing the player's strategy.
  void UpdateReach(int player);

  const GameTable& table() const { return *table_; }
  const PublicTree& tree() const { return tree_; }
  NodeValues& strategy() { return strategy_; }
  const NodeValues& strategy() const { return strategy_; }
  // Returns the reach probabilities, indexed by Node::last_move. Each is the root's belief times
  // the probabilities of the player's own actions.
  const NodeValues& reach() const { return reach_; }
  // Returns the player's reach probability of `node`, summed over hands.
  double Mass(const Node& node, int player) const { return masses_[node.last_move[player]]; }
  // Returns whether the opponent reaches `node` often enough to affect the player's values.
  bool IsReachable(const Node& node, int player) const { return Mass(node, !player) > kMinReach; }

  // Writes both players' normalized beliefs at `node`, [2, hands].
  template <typename T>
  void WriteBeliefs(const Node& node, T* beliefs) const {
    const std::size_t hands = table_->hands();
    for (Id move : node.last_move) {
      const double* reach = reach_.Hands(move);
      const double scale = 1 / (masses_[move] + kEpsilon * static_cast<double>(hands));
      for (std::size_t h = 0; h < hands; ++h)
        *beliefs++ = static_cast<T>((reach[h] + kEpsilon) * scale);
    }
  }
  // Writes the query for the player's values at `node`. GameTable::query_width describes the
  // layout.
  void WriteQuery(const Node& node, int player, float* query) const {
    std::fill_n(query, beliefs_offset_, 0.f);
    if (node.state.situation >= 0) query[2 + node.state.situation] = 1;
    query[0] = node.state.player;
    query[1] = static_cast<float>(player);
    WriteBeliefs(node, query + beliefs_offset_);
  }

  // Fills `values` with the player's counterfactual values, from the bottom up. On entry, `values`
  // must hold those of the reachable leaves. At each node where the player acts, decide(node, id)
  // must compute the node's row from its children's rows.
  template <typename Decide>
  void BackUp(int player, NodeValues& values, Decide decide) const {
    EvaluateTerminals(player, values);
    for (std::size_t i = tree_.decisions.size(); i-- > 0;) {
      const Id id = tree_.decisions[i];
      const Node& node = tree_.nodes[id];
      if (!IsReachable(node, player)) continue;
      node.state.player == player ? decide(node, id) : SumChildren(node, values[id], values);
    }
  }
  // Two choices for `decide`: the value under the current strategy, and the value of the best
  // action.
  void ExpectedValue(const Node& node, Id id, NodeValues& values) const;
  void BestValue(const Node& node, Id id, NodeValues& values) const;

 private:
  void EvaluateTerminals(int player, NodeValues& values) const;
  void SumChildren(const Node& node, Double2* sum, const NodeValues& values) const;

  std::shared_ptr<const GameTable> table_;
  std::size_t beliefs_offset_ = 0;
  PublicTree tree_;
  NodeValues strategy_, reach_;
  std::vector<double> masses_;  // the sum of each row of `reach_`
};

struct Score {
  double exploitability;  // the mean of both players' best-response values, or NashConv / 2
  double value;           // player 0's expected payoff
};
// Computes the exact score of a profile, which must cover the whole game.
Score Evaluate(const Profile& profile);

}  // namespace hucc
