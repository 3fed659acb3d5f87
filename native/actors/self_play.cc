#include "actors/self_play.h"

#include <cmath>
#include <utility>

namespace hucc {
namespace {

using Id = PublicTree::Id;

template <typename T>
T* Row(Batch& batch, std::size_t field, std::size_t row) {
  return reinterpret_cast<T*>(batch.At(field, row));
}

}  // namespace

SelfPlay::SelfPlay(std::shared_ptr<Subgames> subgames, double exploration,
                   std::shared_ptr<Replay> values, std::shared_ptr<Replay> policies,
                   std::shared_ptr<Progress> progress)
    : Actor(std::move(progress)),
      subgames_(std::move(subgames)),
      table_(subgames_->table()),
      exploration_(exploration),
      values_(std::move(values)),
      policies_(std::move(policies)),
      situations_(subgames_->size()),
      players_(subgames_->size()),
      beliefs_(subgames_->size() * 2 * table_.hands()) {
  const std::size_t hands = table_.hands(), actions = table_.game().actions();
  const Field query = FieldOf<float>("obs", {table_.query_width()});
  const Field legal = FieldOf<bool>("legal", {actions});
  const auto has_fields = [](const Replay& replay, const Spec& fields) {
    return replay.options().item_fields == fields && replay.options().window == 0;
  };
  Require(has_fields(*values_, {query, FieldOf<float>("target", {hands})}),
          "the value replay doesn't fit the game");
  if (policies_) {
    uint8_targets_ =
        has_fields(*policies_, {query, legal, FieldOf<std::uint8_t>("target", {hands, actions})});
    Require(uint8_targets_ ||
                has_fields(*policies_, {query, legal, FieldOf<float>("target", {hands, actions})}),
            "the policy replay doesn't fit the game");
  }
  Restart(0);
}

void SelfPlay::Step() {
  Subgames& subgames = *subgames_;
  const auto set_stage = [this](bool in_network) {
    in_network ? BeginStage(Progress::kInference, "evaluating leaves")
               : BeginStage(Progress::kEnv, "solving subgames");
  };
  set_stage(false);
  const std::int64_t iterations = subgames.options().iterations;
  std::vector<std::int64_t> sample_iterations;
  for (std::size_t game = 0; game < subgames.size(); ++game) {
    Require(situations_[game] >= -1 && situations_[game] < table_.game().situations() &&
                players_[game] <= 1,
            "the restored state of a game is out of range");
    subgames[game].Start({situations_[game], players_[game]}, Beliefs(game));
    sample_iterations.push_back(rng_.Below(iterations + 1));
  }
  const std::vector stops(subgames.size(), iterations);
  do {
    if (progress_->cancelled()) return;
    for (std::size_t game = 0; game < subgames.size(); ++game) {
      if (subgames[game].iterations() == sample_iterations[game]) SampleNextRoot(game);
    }
  } while (subgames.Iterate(stops, rng_, set_stage));

  BeginStage(Progress::kReplay, "writing to the replay");
  // Write the policies first, because the learner samples both replays as soon as there are values.
  for (std::size_t game = 0; policies_ && game < subgames.size(); ++game) {
    WritePolicies(subgames[game].Finish());
  }
  WriteValues();
  EndStep(2 * subgames.size());
}

// Samples a leaf as the game's next root. The beliefs are updated from the strategies alone, and
// ignore exploration.
void SelfPlay::SampleNextRoot(std::size_t game) {
  const Profile& profile = (*subgames_)[game].profile();
  const std::vector<PublicTree::Node>& nodes = profile.tree().nodes;
  const std::uint64_t explorer = rng_.Below(2);
  const PublicTree::Node* node = &nodes[0];
  while (node->is_decision()) {
    const std::size_t player = node->state.player, count = node->end - node->first;
    profile.WriteBeliefs(*node, Beliefs(game));
    const double* belief = Beliefs(game) + player * table_.hands();
    const std::size_t hand = rng_.Categorical(table_.hands(), [&](auto h) { return belief[h]; });
    const auto probability = [&](auto i) {
      return profile.strategy().Hands(node->first + i)[hand];
    };
    const bool explores = player == explorer && rng_.Uniform() < exploration_;
    node =
        &nodes[node->first + (explores ? rng_.Below(count) : rng_.Categorical(count, probability))];
  }
  profile.WriteBeliefs(*node, Beliefs(game));
  SetRoot(game, node->state);
}

void SelfPlay::SetRoot(std::size_t game, PublicState state) {
  if (state.over) {
    state = {};
    std::ranges::copy(table_.priors(), Beliefs(game));
  }
  situations_[game] = state.situation;
  players_[game] = state.player;
}

void SelfPlay::WriteValues() {
  Batch items(values_->options().item_fields, 2 * subgames_->size());
  for (std::size_t row = 0; row < items.rows(); ++row) {
    const Solver& solver = (*subgames_)[row / 2];
    const int player = row & 1;
    solver.profile().WriteQuery(solver.profile().tree().nodes[0], player,
                                Row<float>(items, 0, row));
    for (std::size_t h = 0; h < table_.hands(); ++h) {
      Row<float>(items, 1, row)[h] = static_cast<float>(solver.MeanValues(player)[h]);
    }
  }
  values_->Add(std::as_const(items).columns(), nullptr, nullptr, items.rows());
}

void SelfPlay::WritePolicies(const Profile& average) {
  const PublicTree& tree = average.tree();
  Batch items(policies_->options().item_fields, tree.decisions.size());
  for (std::size_t row = 0; row < items.rows(); ++row) {
    const PublicTree::Node& node = tree.nodes[tree.decisions[row]];
    average.WriteQuery(node, node.state.player, Row<float>(items, 0, row));
    for (Id child = node.first; child < node.end; ++child) {
      const int action = tree.nodes[child].action;
      Row<bool>(items, 1, row)[action] = true;
      for (std::size_t h = 0; h < table_.hands(); ++h) {
        const double probability = average.strategy().Hands(child)[h];
        const std::size_t at = h * table_.game().actions() + action;
        if (uint8_targets_) {
          Row<std::uint8_t>(items, 2, row)[at] =
              static_cast<std::uint8_t>(std::lround(255 * probability));
        } else {
          Row<float>(items, 2, row)[at] = static_cast<float>(probability);
        }
      }
    }
  }
  policies_->Add(std::as_const(items).columns(), nullptr, nullptr, items.rows());
}

void SelfPlay::ListState(StateViews& state) {
  state.Add("rng", rng_.words());
  state.Add("situations", std::span(situations_));
  state.Add("players", std::span(players_));
  state.Add("beliefs", std::span(beliefs_));
}

void SelfPlay::Restart(std::uint64_t seed) {
  rng_ = Rng(seed);
  for (std::size_t game = 0; game < subgames_->size(); ++game) SetRoot(game, {.over = true});
}

}  // namespace hucc
