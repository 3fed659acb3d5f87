#include "search/profile.h"

#include <numeric>

namespace hucc {

void Profile::Start(PublicState root, const double* beliefs, int depth) {
  tree_.Build(table_->game(), root, depth);
  const std::size_t size = tree_.nodes.size(), hands = table_->hands();
  beliefs_offset_ = table_->query_width() - 2 * hands;
  strategy_.Reset(size, table_->pairs());
  reach_.Reset(size + 1, table_->pairs());
  masses_.assign(size + 1, 0);
  for (int player : {0, 1}) {
    const Id row = tree_.nodes[0].last_move[player];
    std::copy_n(beliefs + player * hands, hands, reach_.Hands(row));
    masses_[row] = std::accumulate(reach_.Hands(row), reach_.Hands(row) + hands, 0.0);
    Adopt(player, strategy_);
  }
}

void Profile::Adopt(int player, const NodeValues& weights) {
  for (Id id : tree_.decisions_of[player]) {
    const Node& node = tree_.nodes[id];
    const Double2 uniform = Double2{1, 1} / static_cast<double>(node.end - node.first);
    for (std::size_t p = 0; p < table_->pairs(); ++p) {
      Double2 total{};
      for (Id child = node.first; child < node.end; ++child) total += weights[child][p];
      for (Id child = node.first; child < node.end; ++child) {
        strategy_[child][p] = total > 0 ? weights[child][p] / total : uniform;
      }
    }
  }
  UpdateReach(player);
}

void Profile::UpdateReach(int player) {
  const std::size_t pairs = table_->pairs();
  for (Id id : tree_.decisions_of[player]) {
    const Node node = tree_.nodes[id];
    const Double2 *before = reach_[node.last_move[player]], *probabilities = strategy_[node.first];
    Double2* after = reach_[node.first];
    for (Id child = node.first; child < node.end; ++child) {
      Double2 total{};
      for (std::size_t p = 0; p < pairs; ++p) total += * after++ = before[p] * *probabilities++;
      masses_[child] = total[0] + total[1];
    }
  }
}

void Profile::EvaluateTerminals(int player, NodeValues& values) const {
  const std::size_t hands = table_->hands(), pairs = table_->pairs();
  for (Id id : tree_.terminals) {
    const Node& node = tree_.nodes[id];
    if (!IsReachable(node, player)) continue;
    const double* opponent = reach_.Hands(node.last_move[!player]);
    const Double2* payoffs = table_->Payoffs(node.state, player);
    for (std::size_t p = 0; p < pairs; ++p) {
      Double2 value{};
      for (std::size_t h = 0; h < hands; ++h) value += opponent[h] * payoffs[h * pairs + p];
      values[id][p] = value;
    }
  }
}

void Profile::SumChildren(const Node& node, Double2* sum, const NodeValues& values) const {
  for (std::size_t p = 0; p < table_->pairs(); ++p) {
    Double2 total{};
    for (Id child = node.first; child < node.end; ++child) {
      total += static_cast<double>(masses_[child] > kMinReach) * values[child][p];
    }
    sum[p] = total;
  }
}

void Profile::ExpectedValue(const Node& node, Id id, NodeValues& values) const {
  for (std::size_t p = 0; p < table_->pairs(); ++p) {
    Double2 total{};
    for (Id child = node.first; child < node.end; ++child) {
      total += strategy_[child][p] * values[child][p];
    }
    values[id][p] = total;
  }
}

void Profile::BestValue(const Node& node, Id id, NodeValues& values) const {
  for (std::size_t p = 0; p < table_->pairs(); ++p) {
    Double2 best = values[node.first][p];
    for (Id child = node.first + 1; child < node.end; ++child) {
      best = values[child][p] > best ? values[child][p] : best;
    }
    values[id][p] = best;
  }
}

Score Evaluate(const Profile& profile) {
  const GameTable& table = profile.table();
  NodeValues values;
  values.Reset(profile.tree().nodes.size(), table.pairs());
  const auto value = [&](int player, auto rule) {
    profile.BackUp(player, values, [&](auto& node, auto id) { (profile.*rule)(node, id, values); });
    const double* root = values.Hands(0);
    return std::inner_product(root, root + table.hands(), table.priors().begin(), 0.0);
  };
  const double responses = value(0, &Profile::BestValue) + value(1, &Profile::BestValue);
  return {responses / 2, value(0, &Profile::ExpectedValue)};
}

}  // namespace hucc
