#pragma once

#include "search/game_table.h"

namespace hucc {

// A row of hands for each node of a tree.
class Rows {
 public:
  void Reset(std::size_t rows, std::size_t pairs) {
    values_.assign(rows * (pairs_ = pairs), Pair{});
  }
  Pair* operator[](std::size_t row) { return values_.data() + row * pairs_; }
  const Pair* operator[](std::size_t row) const { return values_.data() + row * pairs_; }
  double* Hands(std::size_t row) { return reinterpret_cast<double*>((*this)[row]); }
  const double* Hands(std::size_t row) const {
    return reinterpret_cast<const double*>((*this)[row]);
  }

 private:
  std::vector<Pair> values_;
  std::size_t pairs_ = 0;
};

// Both players' strategies on a tree, and how likely each hand is to reach each node by them.
// Threads: one at a time.
class Profile {
 public:
  using Id = PublicTree::Id;
  using Node = PublicTree::Node;

  // Keeps beliefs defined after an action that no hand takes.
  static constexpr double kFloor = 1e-80;
  // What follows a smaller reach counts for nothing, so it is neither valued nor visited.
  static constexpr double kNegligible = 1e-40;

  explicit Profile(std::shared_ptr<const GameTable> table) : table_(std::move(table)) {}

  // With uniform strategies. `beliefs` are [2, hands].
  void Start(PublicState root, const double* beliefs, int depth);
  // Takes the player's strategy in proportion to these weights, or uniform where all are zero.
  void Adopt(int player, const Rows& weights);
  // Call after changing the player's strategy.
  void Spread(int player);

  const GameTable& table() const { return *table_; }
  const PublicTree& tree() const { return tree_; }
  Rows& strategy() { return strategy_; }
  const Rows& strategy() const { return strategy_; }
  // By `Node::moves`: the root's belief times the player's own choices.
  const Rows& reach() const { return reach_; }
  double Mass(const Node& node, int player) const { return masses_[node.moves[player]]; }
  bool Matters(const Node& node, int player) const { return Mass(node, !player) > kNegligible; }

  // [2, hands].
  template <typename T>
  void WriteBeliefs(const Node& node, T* beliefs) const {
    const std::size_t hands = table_->hands();
    for (Id move : node.moves) {
      const double* reach = reach_.Hands(move);
      const double scale = 1 / (masses_[move] + kFloor * static_cast<double>(hands));
      for (std::size_t h = 0; h < hands; ++h)
        *beliefs++ = static_cast<T>((reach[h] + kFloor) * scale);
    }
  }
  // As GameTable::query_width describes it.
  void WriteQuery(const Node& node, int player, float* query) const {
    std::fill_n(query, beliefs_at_, 0.f);
    if (node.state.situation >= 0) query[2 + node.state.situation] = 1;
    query[0] = node.state.player;
    query[1] = static_cast<float>(player);
    WriteBeliefs(node, query + beliefs_at_);
  }

  // Fills `values` with the player's counterfactual values, given those of the leaves that matter.
  // decide(node, id) must fill the row of a node where that player acts, from its children's.
  template <typename Decide>
  void BackUp(int player, Rows& values, Decide decide) const {
    ValueEnds(player, values);
    for (std::size_t i = tree_.decisions.size(); i-- > 0;) {
      const Id id = tree_.decisions[i];
      const Node& node = tree_.nodes[id];
      if (!Matters(node, player)) continue;
      node.state.player == player ? decide(node, id) : SumChildren(node, values[id], values);
    }
  }
  // For `decide`: the value under the strategy, and that of the best action.
  void Expect(const Node& node, Id id, Rows& values) const;
  void Maximize(const Node& node, Id id, Rows& values) const;

 private:
  void ValueEnds(int player, Rows& values) const;
  void SumChildren(const Node& node, Pair* sum, const Rows& values) const;

  std::shared_ptr<const GameTable> table_;
  std::size_t beliefs_at_ = 0;
  PublicTree tree_;
  Rows strategy_, reach_;
  std::vector<double> masses_;  // the totals of the reach's rows
};

struct Score {
  double exploitability;  // the mean of what a best response wins in each seat: half of NashConv
  double value;           // to player 0
};
// Exact, for a profile of a whole game.
Score ScoreOf(const Profile& profile);

}  // namespace hucc
