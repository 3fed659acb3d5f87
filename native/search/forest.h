#pragma once

#include <vector>

#include "core/batch.h"
#include "core/rng.h"

namespace hucc {

// Tree search in a learnt model, from many roots in lockstep (Ye et al., 2021). It holds no hidden
// states: each simulation names a node and an action in every tree, and the caller's model says
// what follows. Node n of tree t is row n * trees + t, and simulation s makes the nodes s + 1.
// All its memory is taken at the start.
//
// The model's outputs are rows of [2 + actions]: h(value prefix), h(value), and the policy's
// logits, with the h of core/squash.h.
//
// Threads: one at a time.
class Forest {
 public:
  struct Options {
    std::size_t actions, simulations;
    float gamma;
    std::size_t horizon;  // a value prefix sums the rewards of up to this many steps
    bool explores;        // with noise at the roots
    // pUCT's noise.
    float noise_share, noise_alpha;
    // If not 0, Gumbel search (Danihelka et al., 2022) among this many actions of each root.
    std::size_t candidates;
    float gumbel_scale;
  };

  // `legal` is [trees, actions], or null. It binds the roots alone.
  Forest(Options options, const float* roots, const bool* legal, std::size_t trees,
         std::uint64_t seed);

  const Options& options() const { return options_; }
  // For each tree, the next simulation's "parent", which is a row, and "action"; and "goes_on",
  // which is 0 if the new node's children begin a new value prefix, and otherwise 1.
  const Batch& request() const { return request_; }
  // Takes the model's answers to the request, and makes the next one.
  void Simulate(const float* outputs);
  // For each root: its "prior", "visits", "value", the "policy" to learn, and the best "action".
  Batch Result();

 private:
  struct Edge {
    float prior;  // negative if illegal
    float q;
    std::int32_t visits, child;  // no child is 0
  };
  struct Node {
    std::int32_t parent, action, depth, visits;
    float prefix, reward, predicted, total;
  };
  // One tree's part of the arrays.
  struct Tree {
    Node* nodes;
    Edge* edges;     // [nodes, actions]
    float* qs;       // of the edge into each node
    float* gumbels;  // the root's noise, with its logits
    float low = 0, scale = 1;
    std::size_t candidates = 0;

    float Normalize(float q) const;
  };

  std::span<Edge> Edges(const Tree& tree, std::size_t node) const;
  void Open(Tree& tree, std::size_t node, const float* output, const bool* legal);
  void Perturb(Tree& tree, const float* logits);
  void BackUp(Tree& tree, std::size_t leaf);
  void Descend(std::size_t index);
  std::size_t ByUpperBound(const Tree& tree, std::size_t node, float& mean_q);
  // These two write sigma(completed Q), and the policy that it improves, to `scratch_`.
  void CompleteQs(const Tree& tree, std::size_t node);
  void ImprovePolicy(const Tree& tree, std::size_t node);
  std::size_t ByImprovedPolicy(const Tree& tree, std::size_t node);
  std::size_t BestCandidate(const Tree& tree, std::int32_t visits);

  const Options options_;
  Rng rng_;
  Batch storage_, request_;
  std::vector<Tree> trees_;
  std::size_t done_ = 0;
  std::vector<float> bonus_;  // pUCT's factor of prior / (1 + visits), by the parent's visits
  // By the number of candidates and the simulation: how many visits the one to take has had.
  std::vector<std::vector<std::int32_t>> halvings_;
  std::vector<float> scratch_;
};

}  // namespace hucc
