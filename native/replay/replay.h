#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/rng.h"
#include "replay/rate_limiter.h"
#include "replay/ring.h"
#include "replay/sum_tree.h"

namespace hucc {

// A uniform or prioritized replay buffer that stores each env step only once. An item is the unit
// of sampling. It has fields of its own and a window, which lists the ids of the steps it covers.
//
// Items are sampled in proportion to their mass, priority^alpha (Schaul et al., 2016). Sampling is
// stratified: the total mass is split into equal ranges, one per row of the batch. With alpha = 0,
// sampling is uniform and no sum tree is built. The oldest rows are evicted first, and an item is
// evicted as soon as any step in its window is.
//
// A step field may be a frame stack of shape [depth, ...]. A row of the step ring then holds only
// the newest frame, and its field "_earlier" holds the ids of the rows with the other frames.
//
// Threads: thread-safe. Add never touches the sum tree, so actors don't wait for the learner.
// Instead, the sampling thread moves the masses of new items into the tree before it samples.
class Replay {
 public:
  struct Options {
    Spec item_fields;
    std::size_t capacity = 1;  // in items
    Spec step_fields = {};
    std::size_t step_capacity = 1;
    std::size_t window = 0;  // steps per item
    float alpha = 0;         // the priority exponent
    float beta = 0;          // the importance sampling exponent
    std::uint64_t seed = 0;
    RateLimiter::Options rate_limit = {};
    std::vector<std::string> stacks = {};  // step fields that are frame stacks, all of equal depth
  };

  struct Sample {
    Batch items;  // [batch]
    Batch steps;  // [window * batch], time-major
    // [batch]: the items' "ids" and importance "weights". A weight is (size * P)^-beta, divided by
    // the largest weight in the batch.
    Batch draws;
  };

  // The sampling state, which a checkpoint stores in addition to the two rings.
  struct Index {
    std::int64_t first = 0;     // the id of the oldest live item
    std::vector<float> masses;  // of the items from `first` on; empty if sampling is uniform
    float largest_mass = 1;
    Rng rng;
  };

  // Throws std::invalid_argument if an option is out of range or two fields have the same name.
  explicit Replay(Options options);

  const Options& options() const { return options_; }
  RateLimiter& rate_limiter() { return rate_limiter_; }
  Ring& steps() { return steps_; }
  Ring& items() { return items_; }
  std::size_t depth() const { return depth_; }  // frames per stack; 1 if there are no stacks
  bool IsStack(std::size_t step_field) const;

  // Adds `rows` items without waiting for the rate limiter. `fields` are the item fields, `windows`
  // is [rows, window] step ids, and `priorities` is [rows]. If `priorities` is null, the items get
  // the largest priority seen so far. Throws std::invalid_argument if a priority is NaN, infinite
  // or negative.
  void Add(Inputs fields, const std::int64_t* windows, const float* priorities, std::size_t rows);
  // Samples `rows` items. They count towards the rate limit, but this does not wait for the rate
  // limiter. Returns nullopt if there is no live item. In a small replay that can also happen
  // briefly during training, because steps are written before their items. Throws
  // std::runtime_error if every priority is zero.
  std::optional<Sample> Draw(std::size_t rows);
  // Sets the priorities of the items with these ids, skipping any that were evicted. Both arrays
  // are [rows]. Throws std::invalid_argument if a priority is NaN, infinite or negative.
  void UpdatePriorities(const std::int64_t* ids, const float* priorities, std::size_t rows);
  // Returns the number of items that can be sampled.
  std::size_t size();
  void set_beta(float beta);
  // Returns the largest mass seen so far. Items that are added without a priority get this mass.
  float largest_mass() const { return largest_mass_; }
  void set_largest_mass(float mass);

  Index SaveIndex();
  // Restores the sampling state. Call this after refilling both rings. Throws std::invalid_argument
  // if `index` is invalid or does not match the items.
  void RestoreIndex(const Index& index);

 private:
  struct LockedIndex;

  std::vector<float> ComputeMasses(const float* priorities, std::size_t rows);
  void SyncIndex(const LockedIndex& locked);
  void Evict(std::int64_t until);
  bool IsLive(const LockedIndex& locked, std::size_t slot) const;
  void FindSlots(const LockedIndex& locked, std::span<double> fractions,
                 std::span<std::size_t> slots);
  std::vector<std::size_t> SampleSlots(const LockedIndex& locked, std::size_t rows);
  void GatherSteps(const LockedIndex& locked, std::span<const std::size_t> slots,
                   Batch& target) const;
  void ComputeImportanceWeights(std::span<const std::size_t> slots, float* weights) const;

  const Options options_;
  const std::size_t depth_;
  RateLimiter rate_limiter_;
  Ring steps_;
  Ring items_;  // the item fields, then "_window" and "_mass"
  const std::int64_t* const windows_;
  const std::int64_t* const earlier_frames_;
  const float* const initial_masses_;
  std::atomic<float> largest_mass_ = 1, beta_ = 0;

  std::mutex sampler_mutex_;  // guards the members below
  std::optional<SumTree> tree_;
  std::int64_t first_ = 0;  // items in [first_, end_) can be sampled
  std::int64_t end_ = 0;
  Rng rng_;
};

}  // namespace hucc
