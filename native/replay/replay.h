#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/rng.h"
#include "replay/pacer.h"
#include "replay/ring.h"
#include "replay/sum_tree.h"

namespace hucc {

// Stores each step once. An item has fields of its own and a window: the ids of the steps that it
// covers. Items are drawn with probability proportional to priority^alpha (Schaul et al., 2016),
// one from each of as many equal strata as the batch has rows. With alpha 0 there is no tree.
// The oldest rows are evicted first, and an item goes when a step of its window does.
//
// Step fields may be stacks of frames, [depth, ...]. The log then holds a step's newest frame, and
// in "_earlier" the ids of the rows that hold its others.
//
// Threads: any may call any method. Adding never touches the sum tree, so actors don't wait for the
// learner: a sampler moves new items' masses into the tree before it draws.
class Replay {
 public:
  struct Options {
    Spec item_fields;
    std::size_t capacity = 1;
    Spec step_fields = {};
    std::size_t step_capacity = 1;
    std::size_t window = 0;
    float alpha = 0;
    float beta = 0;
    std::uint64_t seed = 0;
    Pacer::Options pacing = {};
    std::vector<std::string> stacks = {};  // names of step fields, all of one depth
  };

  struct Sample {
    Batch items;  // [batch]
    Batch steps;  // [window * batch], time-major
    Batch draws;  // [batch]: "ids" and "weights", (size * P)^-beta over the batch's largest
  };

  // What a checkpoint needs besides the two rings.
  struct Index {
    std::int64_t first = 0;     // the oldest live item
    std::vector<float> masses;  // priority^alpha from there on; empty if uniform
    float largest_mass = 1;
    Rng rng;
  };

  explicit Replay(Options options);

  const Options& options() const { return options_; }
  Pacer& pacer() { return pacer_; }
  Ring& steps() { return steps_; }
  Ring& items() { return items_; }
  std::size_t depth() const { return depth_; }  // 1 without stacks
  bool IsStack(std::size_t step_field) const;

  // `windows` is [rows, window]. Without priorities, items get the largest seen so far.
  void Add(Inputs fields, const std::int64_t* windows, const float* priorities, std::size_t rows);
  // Counts towards the pacer but doesn't wait for it. Nothing if no item is alive, which in a small
  // replay can also happen for a moment, while steps are written ahead of their items.
  std::optional<Sample> Draw(std::size_t rows);
  // Ignores items that have been evicted.
  void UpdatePriorities(const std::int64_t* ids, const float* priorities, std::size_t rows);
  std::size_t size();
  void set_beta(float beta);
  // The largest priority^alpha so far, which an item without a priority gets.
  float largest_mass() const { return largest_mass_; }
  void set_largest_mass(float mass);

  Index SaveIndex();
  // Call once the rings are refilled.
  void RestoreIndex(const Index& index);

 private:
  struct Session;

  std::vector<float> Masses(const float* priorities, std::size_t rows);
  void Absorb(const Session& session);
  void Evict(std::int64_t until);
  bool Alive(const Session& session, std::size_t slot) const;
  void Locate(const Session& session, std::span<double> fractions, std::span<std::size_t> slots);
  std::vector<std::size_t> Choose(const Session& session, std::size_t rows);
  void GatherSteps(const Session& session, std::span<const std::size_t> slots, Batch& target) const;
  void Weigh(std::span<const std::size_t> slots, float* weights) const;

  const Options options_;
  const std::size_t depth_;
  Pacer pacer_;
  Ring steps_;
  Ring items_;  // the item fields, then "_window" and "_mass"
  const std::int64_t* const windows_;
  const std::int64_t* const earlier_;
  const float* const initial_masses_;
  std::atomic<float> largest_mass_ = 1, beta_ = 0;

  std::mutex sampler_mutex_;  // guards the rest
  std::optional<SumTree> tree_;
  std::int64_t first_ = 0;  // items in [first_, end_) can be drawn
  std::int64_t end_ = 0;
  Rng rng_;
};

}  // namespace hucc
