#pragma once

#include "core/function.h"
#include "search/solver.h"

namespace hucc {

// A batch of solvers that iterate together, so that one call of the value network evaluates all
// their leaves. The network maps a query, "obs", to the value of each hand, "output".
// Threads: use from one thread at a time.
class Subgames {
 public:
  struct Options {
    std::shared_ptr<const GameTable> table;
    Solver::Method method;
    int depth;
    std::int64_t iterations;  // must be even, so that both players get as many updates
  };

  // Creates `size` solvers. Throws std::invalid_argument if an option or `size` is out of range, or
  // if the network's fields don't match the game.
  Subgames(Options options, std::shared_ptr<Function> network, std::size_t size)
      : options_(std::move(options)), network_(std::move(network)) {
    Require(options_.depth >= 1 && options_.iterations >= 2 && options_.iterations % 2 == 0,
            "a subgame needs a depth of 1 or more, and an even number of iterations");
    Require(size >= 1 && size <= 1 << 20, "the number of subgames must be from 1 to 2^20");
    RequireNetwork(*network_, table(), table().hands());
    solvers_.assign(size, Solver(options_.table, options_.method, options_.depth));
  }

  // Throws std::invalid_argument unless the network maps a query to `outputs` floats.
  static void RequireNetwork(const Function& network, const GameTable& table, std::size_t outputs) {
    Require(network.inputs() == Spec{FieldOf<float>("obs", {table.query_width()})} &&
                network.outputs() == Spec{FieldOf<float>("output", {outputs})},
            "the network doesn't fit the game");
  }

  const Options& options() const { return options_; }
  const GameTable& table() const { return *options_.table; }
  std::size_t size() const { return solvers_.size(); }
  Solver& operator[](std::size_t index) { return solvers_[index]; }

  // Runs one iteration of each solver i < stops.size() that has done fewer than stops[i]. Returns
  // false if there is no such solver. Calls on_network(true) before running the network, and
  // on_network(false) afterwards.
  template <typename OnNetwork>
  bool Iterate(std::span<const std::int64_t> stops, Rng& rng, OnNetwork on_network) {
    const std::size_t width = table().query_width(), hands = table().hands();
    std::size_t rows = 0;
    waiting_.clear();
    for (std::size_t i = 0; i < stops.size(); ++i) {
      Solver& solver = solvers_[i];
      if (solver.iterations() >= stops[i]) continue;
      if (const std::size_t limit = rows + solver.profile().tree().leaves.size() + 1;
          limit * hands > leaf_values_.size()) {
        queries_.resize(2 * limit * width);
        leaf_values_.resize(2 * limit * hands);
      }
      waiting_.emplace_back(&solver, rows);
      rows += solver.WriteLeafQueries(&queries_[rows * width]);
    }
    if (rows > 0) {
      on_network(true);
      const std::byte* const input = AsBytes(queries_.data());
      auto* const output = reinterpret_cast<std::byte*>(leaf_values_.data());
      network_->Call({&input, 1}, {&output, 1}, rows, rng);
      on_network(false);
    }
    for (const auto& [solver, first] : waiting_) solver->Iterate(&leaf_values_[first * hands]);
    return !waiting_.empty();
  }

  // Runs up to `limit` iterations. Returns false once every solver has reached its entry of
  // `stops`.
  bool Run(std::span<const std::int64_t> stops, std::int64_t limit) {
    Rng unused;
    while (limit-- > 0) {
      if (!Iterate(stops, unused, [](bool) {})) return false;
    }
    return true;
  }

 private:
  const Options options_;
  const std::shared_ptr<Function> network_;
  std::vector<Solver> solvers_;
  std::vector<std::pair<Solver*, std::size_t>> waiting_;  // each solver and its first query row
  std::vector<float> queries_, leaf_values_;
};

}  // namespace hucc
