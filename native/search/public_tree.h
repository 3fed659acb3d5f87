#pragma once

#include <limits>
#include <vector>

#include "search/game.h"

namespace hucc {

constexpr int kWholeGame = std::numeric_limits<int>::max();  // an unlimited depth

// The tree of public states below a root, stored in breadth-first order. A node also represents the
// action that leads to it, so a strategy is stored as one probability per node and hand.
struct PublicTree {
  using Id = std::uint32_t;
  static constexpr double kMaxNodes = 2e9;

  struct Node {
    PublicState state;
    int action = -1;
    Id first = 0, end = 0;  // the children are the nodes [first, end)
    // The node reached by each player's most recent action. If a player has not acted yet, this is
    // 0 for player 0 and nodes.size() for player 1.
    Id last_move[2] = {};

    bool is_decision() const { return end > first; }
  };

  // Rebuilds the tree from `root`, at most `depth` actions deep, reusing the allocated memory.
  void Build(const Game& game, PublicState root, int depth);
  // Returns the child that `action` leads to. Throws std::invalid_argument if the action is
  // illegal.
  Id Child(Id node, std::int64_t action) const;

  std::vector<Node> nodes;
  std::vector<Id> decisions, decisions_of[2];  // nodes with children: all, and by acting player
  std::vector<Id> leaves;                      // non-terminal nodes at the depth limit
  std::vector<Id> terminals;                   // nodes where the game is over
};

// Returns the number of nodes down to `depth` from the start of the game, without building the
// tree.
double CountNodes(const Game& game, int depth);

}  // namespace hucc
