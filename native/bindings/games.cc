#include "actors/self_play.h"
#include "bindings/conversion.h"
#include "envs/game_env.h"
#include "search/kuhn_poker.h"
#include "search/liars_dice.h"
#include "search/recursive_policy.h"

namespace hucc::bindings {
namespace {

using Any = nb::any;
using Table = std::shared_ptr<GameTable>;

// Copies `rows` to a NumPy array of shape [nodes, hands], dropping the SIMD padding.
Any ToArray(const NodeValues& rows, const PublicTree& tree, std::size_t hands) {
  Batch copy({FieldOf<double>("rows", {hands})}, tree.nodes.size());
  for (std::size_t id = 0; id < copy.rows(); ++id) {
    std::copy_n(rows.Hands(id), hands, reinterpret_cast<double*>(copy.At(0, id)));
  }
  return nb::borrow<Any>(MoveToPython(std::move(copy))["rows"]);
}

void Adopt(Profile& self, const Matrix<double>& weights) {
  const std::size_t nodes = self.tree().nodes.size(), hands = self.table().hands();
  Require(weights.shape(0) == nodes && weights.shape(1) == hands,
          "weights must have the shape [nodes, hands]");
  for (std::size_t id = 0; id < nodes; ++id) {
    std::copy_n(weights.data() + id * hands, hands, self.strategy().Hands(id));
  }
  for (int player : {0, 1}) self.Adopt(player, self.strategy());
}

void BindRules(nb::module_& module) {
  nb::class_<Game>(module, "Game")
      .def_prop_ro("hands", &Game::hands)
      .def_prop_ro("actions", &Game::actions)
      .def_prop_ro("longest_history", &Game::longest_history)
      .def(
          "count_nodes",
          [](const Game& self, std::optional<int> depth) {
            return CountNodes(self, depth ? std::max(*depth, 0) : kWholeGame);
          },
          "depth"_a = nb::none())
      .def("pieces",
           [](const Game& self) {
             std::vector<std::vector<std::int64_t>> hands;
             for (std::size_t hand = 0; hand < self.hands(); ++hand) {
               hands.emplace_back(self.Pieces(hand).begin(), self.Pieces(hand).end());
             }
             return hands;
           })
      .def(
          "information_states",
          [](const Game& self, const std::vector<int>& history) {
            Require(
                std::ranges::all_of(history, [&](int a) { return a >= 0 && a < self.actions(); }),
                "an action in the history is out of range");
            std::vector<std::string> names;
            for (std::size_t hand = 0; hand < self.hands(); ++hand) {
              names.push_back(self.InformationState(hand, history));
            }
            return names;
          },
          "history"_a);
  nb::class_<KuhnPoker, Game>(module, "KuhnPoker").def(nb::init<>());
  nb::class_<LiarsDice, Game>(module, "LiarsDice").def(nb::init<int, int>(), "dice"_a, "faces"_a);
  nb::class_<GameEnv, VecEnv>(module, "GameEnv")
      .def(nb::init<std::size_t, std::shared_ptr<Game>, std::string>(), "size"_a, "game"_a,
           "hand_key"_a);
  nb::class_<GameTable>(module, "GameTable")
      .def(nb::init<std::shared_ptr<Game>>(), "game"_a)
      .def_prop_ro("game", &GameTable::game)
      .def_prop_ro("query_width", &GameTable::query_width);
}

// Profiles and solvers that are created from Python always cover the whole game.
void BindSolving(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(
          "__init__",
          [](Profile* self, Table table) {
            Profile profile(table);
            profile.Start({}, table->priors().data(), kWholeGame);
            new (self) Profile(std::move(profile));
          },
          "table"_a)
      .def_prop_ro("table", &Profile::table)
      .def("adopt", &Adopt, "weights"_a)
      .def(
          "imitate", [](Profile& self, Function& network) { Imitate(network, self); }, "network"_a,
          ReleaseGil())
      .def("strategy",
           [](const Profile& self) {
             return ToArray(self.strategy(), self.tree(), self.table().hands());
           })
      .def(
          "node",
          [](const Profile& self, std::size_t id) {
            const PublicTree::Node& node = self.tree().nodes.at(id);
            return std::tuple(node.action, node.first, node.end);
          },
          "id"_a)
      .def(
          "score",
          [](const Profile& self) {
            const auto [exploitability, value] = Evaluate(self);
            return std::pair(exploitability, value);
          },
          ReleaseGil());

  nb::enum_<Solver::Method>(module, "Method")
      .value("cfr", Solver::Method::kCfr)
      .value("fp", Solver::Method::kFictitiousPlay);
  nb::class_<Solver>(module, "Solver")
      .def(
          "__init__",
          [](Solver* self, Table table, Solver::Method method) {
            Solver solver(table, method, kWholeGame);
            solver.Start({}, table->priors().data());
            new (self) Solver(std::move(solver));
          },
          "table"_a, "method"_a)
      .def_prop_ro("iterations", &Solver::iterations)
      .def(
          "iterate",
          [](Solver& self, std::size_t count) {
            while (count-- > 0) self.Iterate(nullptr);
          },
          "count"_a, ReleaseGil())
      .def("sums", [](const Solver& self) {
        return ToArray(self.sums(), self.profile().tree(), self.profile().table().hands());
      });
}

void BindSearch(nb::module_& module) {
  nb::class_<Subgames>(module, "Subgames")
      .def(
          "__init__",
          [](Subgames* self, Table table, Solver::Method method, int depth, std::int64_t iterations,
             std::shared_ptr<Function> network, std::size_t size) {
            new (self) Subgames({table, method, depth, iterations}, network, size);
          },
          "table"_a, "method"_a, "depth"_a, "iterations"_a, "network"_a, "size"_a)
      .def(
          "chances",
          [](Subgames& self, const std::vector<Turn>& turns) -> Any {
            const std::size_t actions = self.table().game().actions();
            Batch probabilities({FieldOf<double>("rows", {actions})}, turns.size());
            WithoutGil([&] {
              ActionProbabilities(turns, self, reinterpret_cast<double*>(probabilities.At(0)));
            });
            return nb::borrow<Any>(MoveToPython(std::move(probabilities))["rows"]);
          },
          "turns"_a);

  nb::class_<PolicySum>(module, "PolicySum")
      .def(nb::init<std::shared_ptr<Subgames>, std::uint64_t, std::size_t, std::size_t,
                    std::size_t>(),
           "subgames"_a, "seed"_a, "first"_a, "end"_a, "samples"_a)
      .def("advance", &PolicySum::Advance, ReleaseGil())
      .def("sums",
           [](const PolicySum& self) { return ToArray(self.sums(), self.tree(), self.hands()); });

  nb::class_<SelfPlay, Actor>(module, "SelfPlay")
      .def(nb::init<std::shared_ptr<Subgames>, double, std::shared_ptr<Replay>,
                    std::shared_ptr<Replay>, std::shared_ptr<Progress>>(),
           "subgames"_a, "exploration"_a, "values"_a, "policies"_a.none(), "progress"_a);
}

}  // namespace

void BindGames(nb::module_& module) {
  nb::class_<Turn>(module, "Turn")
      .def(nb::init<std::vector<std::int64_t>, std::size_t, std::uint64_t>(), "history"_a, "hand"_a,
           "seed"_a);
  BindRules(module);
  BindSolving(module);
  BindSearch(module);
}

}  // namespace hucc::bindings
