#pragma once

#include <limits>
#include <vector>

#include "search/game.h"

namespace hucc {

constexpr int kWholeGame = std::numeric_limits<int>::max();  // as a depth

// The public states that follow a root, breadth first. A node also stands for the action that
// leads to it, so a strategy is a row of hands for each node.
struct PublicTree {
  using Id = std::uint32_t;
  static constexpr double kMostNodes = 2e9;

  struct Node {
    PublicState state;
    int action = -1;
    Id first = 0, end = 0;  // its children
    // Where each player last acted, or else 0 for player 0 and nodes.size() for player 1.
    Id moves[2] = {};

    bool decides() const { return end > first; }
  };

  // Replaces the tree, and keeps its memory.
  void Grow(const Game& game, PublicState root, int depth);
  // Throws if the action is not legal there.
  Id Child(Id node, std::int64_t action) const;

  std::vector<Node> nodes;
  std::vector<Id> decisions, decisions_of[2];
  std::vector<Id> leaves;  // where the depth ran out
  std::vector<Id> ends;    // where the game is over
};

// The size of the tree from the start of the game, without growing it.
double CountNodes(const Game& game, int depth);

}  // namespace hucc
