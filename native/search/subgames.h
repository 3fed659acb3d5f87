#pragma once

#include "core/function.h"
#include "search/solver.h"

namespace hucc {

// Solvers that iterate together, so that one call of the value network serves all their leaves.
// The network takes a query as "obs", and gives the hands' values as "output".
// Threads: one at a time.
class Subgames {
 public:
  struct Options {
    std::shared_ptr<const GameTable> table;
    Solver::Method method;
    int depth;
    std::int64_t iterations;  // even, so that the players have as many
  };

  Subgames(Options options, std::shared_ptr<Function> network, std::size_t size)
      : options_(std::move(options)), network_(std::move(network)) {
    Require(options_.depth >= 1 && options_.iterations >= 2 && options_.iterations % 2 == 0,
            "a subgame needs a depth of 1 or more, and an even number of iterations");
    Require(size >= 1 && size <= 1 << 20, "the number of subgames must be from 1 to 2^20");
    RequireNetwork(*network_, table(), table().hands());
    solvers_.assign(size, Solver(options_.table, options_.method, options_.depth));
  }

  static void RequireNetwork(const Function& network, const GameTable& table, std::size_t outputs) {
    Require(network.inputs() == Spec{FieldOf<float>("obs", {table.query_width()})} &&
                network.outputs() == Spec{FieldOf<float>("output", {outputs})},
            "the network doesn't fit the game");
  }

  const Options& options() const { return options_; }
  const GameTable& table() const { return *options_.table; }
  std::size_t size() const { return solvers_.size(); }
  Solver& operator[](std::size_t index) { return solvers_[index]; }

  // One iteration of each of the first solvers that has had fewer than its stop. False if none
  // has. valuing(true) is called before the network, and valuing(false) after it.
  template <typename Valuing>
  bool Iterate(std::span<const std::int64_t> stops, Rng& rng, Valuing valuing) {
    const std::size_t width = table().query_width(), hands = table().hands();
    std::size_t rows = 0;
    waiting_.clear();
    for (std::size_t i = 0; i < stops.size(); ++i) {
      Solver& solver = solvers_[i];
      if (solver.iterations() >= stops[i]) continue;
      if (const std::size_t most = rows + solver.played().tree().leaves.size() + 1;
          most * hands > answers_.size()) {
        queries_.resize(2 * most * width);
        answers_.resize(2 * most * hands);
      }
      waiting_.emplace_back(&solver, rows);
      rows += solver.Ask(&queries_[rows * width]);
    }
    if (rows > 0) {
      valuing(true);
      const std::byte* const input = AsBytes(queries_.data());
      auto* const output = reinterpret_cast<std::byte*>(answers_.data());
      network_->Call({&input, 1}, {&output, 1}, rows, rng);
      valuing(false);
    }
    for (const auto& [solver, first] : waiting_) solver->Iterate(&answers_[first * hands]);
    return !waiting_.empty();
  }

  // Up to `most` iterations. False once all have reached their stops.
  bool Run(std::span<const std::int64_t> stops, std::int64_t most) {
    Rng unused;
    while (most-- > 0) {
      if (!Iterate(stops, unused, [](bool) {})) return false;
    }
    return true;
  }

 private:
  const Options options_;
  const std::shared_ptr<Function> network_;
  std::vector<Solver> solvers_;
  std::vector<std::pair<Solver*, std::size_t>> waiting_;  // each with its first row
  std::vector<float> queries_, answers_;
};

}  // namespace hucc
