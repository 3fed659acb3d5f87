#include "search/profile.h"

#include <numeric>

namespace hucc {

void Profile::Start(PublicState root, const double* beliefs, int depth) {
  tree_.Grow(table_->game(), root, depth);
  const std::size_t size = tree_.nodes.size(), hands = table_->hands();
  beliefs_at_ = table_->query_width() - 2 * hands;
  strategy_.Reset(size, table_->pairs());
  reach_.Reset(size + 1, table_->pairs());
  masses_.assign(size + 1, 0);
  for (int player : {0, 1}) {
    const Id row = tree_.nodes[0].moves[player];
    std::copy_n(beliefs + player * hands, hands, reach_.Hands(row));
    masses_[row] = std::accumulate(reach_.Hands(row), reach_.Hands(row) + hands, 0.0);
    Adopt(player, strategy_);
  }
}

void Profile::Adopt(int player, const Rows& weights) {
  for (Id id : tree_.decisions_of[player]) {
    const Node& node = tree_.nodes[id];
    const Pair uniform = Pair{1, 1} / static_cast<double>(node.end - node.first);
    for (std::size_t p = 0; p < table_->pairs(); ++p) {
      Pair total{};
      for (Id child = node.first; child < node.end; ++child) total += weights[child][p];
      for (Id child = node.first; child < node.end; ++child) {
        strategy_[child][p] = total > 0 ? weights[child][p] / total : uniform;
      }
    }
  }
  Spread(player);
}

void Profile::Spread(int player) {
  const std::size_t pairs = table_->pairs();
  for (Id id : tree_.decisions_of[player]) {
    const Node node = tree_.nodes[id];
    const Pair *before = reach_[node.moves[player]], *chances = strategy_[node.first];
    Pair* after = reach_[node.first];
    for (Id child = node.first; child < node.end; ++child) {
      Pair total{};
      for (std::size_t p = 0; p < pairs; ++p) total += * after++ = before[p] * *chances++;
      masses_[child] = total[0] + total[1];
    }
  }
}

void Profile::ValueEnds(int player, Rows& values) const {
  const std::size_t hands = table_->hands(), pairs = table_->pairs();
  for (Id id : tree_.ends) {
    const Node& node = tree_.nodes[id];
    if (!Matters(node, player)) continue;
    const double* opponent = reach_.Hands(node.moves[!player]);
    const Pair* payoffs = table_->Payoffs(node.state, player);
    for (std::size_t p = 0; p < pairs; ++p) {
      Pair value{};
      for (std::size_t h = 0; h < hands; ++h) value += opponent[h] * payoffs[h * pairs + p];
      values[id][p] = value;
    }
  }
}

void Profile::SumChildren(const Node& node, Pair* sum, const Rows& values) const {
  for (std::size_t p = 0; p < table_->pairs(); ++p) {
    Pair total{};
    for (Id child = node.first; child < node.end; ++child) {
      total += static_cast<double>(masses_[child] > kNegligible) * values[child][p];
    }
    sum[p] = total;
  }
}

void Profile::Expect(const Node& node, Id id, Rows& values) const {
  for (std::size_t p = 0; p < table_->pairs(); ++p) {
    Pair total{};
    for (Id child = node.first; child < node.end; ++child) {
      total += strategy_[child][p] * values[child][p];
    }
    values[id][p] = total;
  }
}

void Profile::Maximize(const Node& node, Id id, Rows& values) const {
  for (std::size_t p = 0; p < table_->pairs(); ++p) {
    Pair best = values[node.first][p];
    for (Id child = node.first + 1; child < node.end; ++child) {
      best = values[child][p] > best ? values[child][p] : best;
    }
    values[id][p] = best;
  }
}

Score ScoreOf(const Profile& profile) {
  const GameTable& table = profile.table();
  Rows values;
  values.Reset(profile.tree().nodes.size(), table.pairs());
  const auto value = [&](int player, auto rule) {
    profile.BackUp(player, values, [&](auto& node, auto id) { (profile.*rule)(node, id, values); });
    const double* root = values.Hands(0);
    return std::inner_product(root, root + table.hands(), table.priors().begin(), 0.0);
  };
  const double responses = value(0, &Profile::Maximize) + value(1, &Profile::Maximize);
  return {responses / 2, value(0, &Profile::Expect)};
}

}  // namespace hucc
