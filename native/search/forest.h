#pragma once

#include <vector>

#include "core/batch.h"
#include "core/rng.h"

namespace hucc {

// Batched Monte Carlo tree search in a learned model, as in EfficientZero (Ye et al., 2021). All
// trees advance together, one simulation at a time. The search stores no hidden states. Instead,
// each simulation requests a node and an action in every tree, and the caller evaluates its model
// there. Node n of tree t is identified as row n * trees + t, and simulation s creates node s + 1
// in every tree. The trees' memory is allocated up front.
//
// Model outputs are [trees, 2 + actions]. Each row holds h(value prefix), h(value) and the policy
// logits, where h is Rescale from core/rescale.h.
//
// Threads: use from one thread at a time.
class Forest {
 public:
  struct Options {
    std::size_t actions, simulations;
    float gamma;
    std::size_t horizon;  // a value prefix sums the rewards of up to this many steps
    bool explores;        // whether to add noise at the roots
    // The weight and the concentration of the Dirichlet noise that pUCT search adds at the roots.
    float noise_share, noise_alpha;
    // If nonzero, use Gumbel search (Danihelka et al., 2022) with this many candidate actions at
    // each root. If zero, use pUCT.
    std::size_t candidates;
    float gumbel_scale;
  };

  // `roots` is the model's output at the roots. `legal` is [trees, actions], or null if every
  // action is legal, and applies only to the roots. Throws std::invalid_argument if an option is
  // out of range or the model's output is not finite.
  Forest(Options options, const float* roots, const bool* legal, std::size_t trees,
         std::uint64_t seed);

  const Options& options() const { return options_; }
  // Returns what the model must evaluate for the next simulation, with one row per tree:
  //   "parent"   The row of the node to expand from.
  //   "action"   The action to take there.
  //   "goes_on"  0 if the new node's children start a new value prefix, and 1 otherwise.
  const Batch& request() const { return request_; }
  // Completes a simulation with the model's outputs for request(), and prepares the next request.
  // Throws std::invalid_argument if the outputs are not finite or all simulations are done.
  void Simulate(const float* outputs);
  // Returns one row per root: "prior", "visits" and the "policy" target, each [actions], along with
  // the root's "value" and the best "action". Throws std::invalid_argument before any simulation.
  Batch Result();

 private:
  struct Edge {
    float prior;  // negative if illegal
    float q;
    std::int32_t visits, child;  // `child` is 0 until the edge is expanded
  };
  struct Node {
    std::int32_t parent, action, depth, visits;
    float value_prefix, reward, predicted_value, value_sum;
  };
  // One tree's slice of `storage_`, and the bounds that normalize its Q-values.
  struct Tree {
    Node* nodes;
    Edge* edges;     // [nodes, actions]
    float* qs;       // the Q-value of the edge into each node
    float* gumbels;  // the root's logits plus Gumbel noise
    float low = 0, scale = 1;
    std::size_t candidates = 0;

    float Normalize(float q) const;
  };

  std::span<Edge> Edges(const Tree& tree, std::size_t node) const;
  void Expand(Tree& tree, std::size_t node, const float* output, const bool* legal);
  void AddRootNoise(Tree& tree, const float* logits);
  void BackUp(Tree& tree, std::size_t leaf);
  void SelectLeaf(std::size_t index);
  std::size_t SelectByPuct(const Tree& tree, std::size_t node, float& mean_q);
  // CompleteQs writes sigma(completed Q) to `scratch_`. ImprovePolicy writes the resulting improved
  // policy there.
  void CompleteQs(const Tree& tree, std::size_t node);
  void ImprovePolicy(const Tree& tree, std::size_t node);
  std::size_t SelectByImprovedPolicy(const Tree& tree, std::size_t node);
  std::size_t BestCandidate(const Tree& tree, std::int32_t visits);

  const Options options_;
  Rng rng_;
  Batch storage_, request_;
  std::vector<Tree> trees_;
  std::size_t simulations_done_ = 0;
  // The factor by which pUCT multiplies prior / (1 + visits), indexed by the parent's visit count.
  std::vector<float> puct_factors_;
  // Indexed by [candidates][simulation]: the visit count that the root action must have in order to
  // be selected in that simulation.
  std::vector<std::vector<std::int32_t>> halving_schedules_;
  std::vector<float> scratch_;
};

}  // namespace hucc
