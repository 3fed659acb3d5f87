#include "search/public_tree.h"

#include <map>
#include <stdexcept>
#include <tuple>

namespace hucc {
namespace {

using Counts = std::map<std::tuple<int, int, int>, double>;

double Count(const Game& game, PublicState state, int depth, Counts& memo) {
  if (state.over || depth == 0) return 1;
  double& count = memo[{state.situation, state.player, depth}];
  if (count > 0) return count;
  const int left = depth == kWholeGame ? depth : depth - 1;
  count = 1;
  for (int action = 0; action < game.actions(); ++action) {
    if (game.IsLegal(state, action))
      count += Count(game, game.NextState(state, action), left, memo);
  }
  return count;
}

}  // namespace

void PublicTree::Build(const Game& game, PublicState root, int depth) {
  for (auto* list : {&decisions, &decisions_of[0], &decisions_of[1], &leaves, &terminals})
    list->clear();
  constexpr Id kNotYet = std::numeric_limits<Id>::max();
  nodes.assign(1, {.state = root, .last_move = {0, kNotYet}});
  const auto size = [this] { return static_cast<Id>(nodes.size()); };

  for (Id id = 0, level_end = 1; id < size(); ++id) {
    if (id == level_end) {
      level_end = size();
      --depth;
    }
    const Node parent = nodes[id];
    if (parent.state.over || depth == 0) {
      (parent.state.over ? terminals : leaves).push_back(id);
      continue;
    }
    decisions.push_back(id);
    decisions_of[parent.state.player].push_back(id);
    nodes[id].first = size();
    for (int action = 0; action < game.actions(); ++action) {
      if (!game.IsLegal(parent.state, action)) continue;
      Node child{game.NextState(parent.state, action),
                 action,
                 0,
                 0,
                 {parent.last_move[0], parent.last_move[1]}};
      child.last_move[parent.state.player] = size();
      nodes.push_back(child);
    }
    nodes[id].end = size();
  }
  for (Node& node : nodes) {
    if (node.last_move[1] == kNotYet) node.last_move[1] = size();
  }
}

PublicTree::Id PublicTree::Child(Id node, std::int64_t action) const {
  for (Id child = nodes[node].first; child < nodes[node].end; ++child) {
    if (nodes[child].action == action) return child;
  }
  throw std::invalid_argument("a history contains the illegal action " + std::to_string(action));
}

double CountNodes(const Game& game, int depth) {
  Counts memo;
  return Count(game, {}, depth, memo);
}

}  // namespace hucc
