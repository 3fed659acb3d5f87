#include "replay/replay.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "nn/kernels.h"

namespace hucc {
namespace {

constexpr std::size_t kTurn = 16;  // see RateLimiter

Spec ItemSpec(const Replay::Options& options) {
  return Join(options.item_fields,
              {FieldOf<std::int64_t>("_window", {options.window}), FieldOf<float>("_mass")});
}

std::size_t Depth(const Replay::Options& options) {
  std::size_t depth = 1;
  for (const std::string& name : options.stacks) {
    const auto field = Find(options.step_fields, name);
    Require(
        field && !options.step_fields[*field].shape.empty(),
        "'" + name + "' cannot be a frame stack: it must be a step field with at least one axis");
    const std::size_t field_depth = options.step_fields[*field].shape[0];
    Require(field_depth > 1 && (depth == 1 || field_depth == depth),
            "all frame stacks must have the same depth, of at least 2");
    depth = field_depth;
  }
  return depth;
}

Spec StepSpec(const Replay::Options& options, std::size_t depth) {
  Spec spec = options.step_fields;
  if (depth == 1) return spec;
  for (Field& field : spec) {
    if (std::ranges::count(options.stacks, field.name)) field.shape.erase(field.shape.begin());
  }
  return Join(spec, {FieldOf<std::int64_t>("_earlier", {depth - 1})});
}

void RequireFiniteAndNotNegative(const float* values, std::size_t count) {
  int bad = 0;
  for (std::size_t i = 0; i < count; ++i) bad |= !((values[i] >= 0) & (values[i] < INFINITY));
  Require(!bad, "a priority is NaN, infinite or negative");
}

// Where an item's field "relabelled" is true, its field "relabelled.NAME" replaces the step field
// NAME throughout its window. So items with different goals can share their steps.
void Relabel(const Batch& items, Batch& steps) {
  if (!Find(items.spec(), "relabelled")) return;
  for (std::size_t f = 0; f < steps.spec().size(); ++f) {
    Field own = steps.spec()[f];
    own.name = "relabelled." + own.name;
    if (!Find(items.spec(), own.name)) continue;
    const std::size_t source = IndexOf(items.spec(), own);
    const bool* relabelled = items.Column<bool>("relabelled");
    for (std::size_t row = 0; row < steps.rows(); ++row) {
      const std::size_t item = row % items.rows();
      if (!relabelled[item]) continue;
      std::memcpy(steps.At(f, row), items.At(source, item), steps.row_bytes(f));
    }
  }
}

}  // namespace

// Locks the sampling index, brings it up to date, and pins every row that it refers to.
struct Replay::LockedIndex {
  explicit LockedIndex(Replay& replay)
      : lock(replay.sampler_mutex_), items(replay.items_.Read()), steps(replay.steps_.Read()) {
    replay.SyncIndex(*this);
  }

  const std::lock_guard<std::mutex> lock;
  const Ring::View items;
  const Ring::View steps;
};

Replay::Replay(Options options)
    : options_(std::move(options)),
      depth_(Depth(options_)),
      rate_limiter_(options_.rate_limit, std::min(kTurn, options_.capacity / 8)),
      steps_(StepSpec(options_, depth_), options_.step_capacity),
      items_(ItemSpec(options_), options_.capacity),
      windows_(items_.storage().Column<std::int64_t>("_window", {options_.window})),
      earlier_frames_(depth_ > 1 ? steps_.storage().Column<std::int64_t>("_earlier", {depth_ - 1})
                                 : nullptr),
      initial_masses_(items_.storage().Column<float>("_mass")),
      rng_(options_.seed) {
  Require(options_.alpha >= 0 && options_.alpha < INFINITY, "alpha must be 0 or more");
  set_beta(options_.beta);
  Join(options_.item_fields, options_.step_fields);  // throws if they share a name
  if (options_.alpha > 0) tree_.emplace(items_.storage().rows());
}

void Replay::set_beta(float beta) {
  Require(beta >= 0 && beta < INFINITY, "beta must be 0 or more");
  beta_ = beta;
}

void Replay::set_largest_mass(float mass) {
  Require(mass >= 0 && mass <= kMaxMass, "a priority is out of range");
  largest_mass_ = mass;
}

bool Replay::IsStack(std::size_t step_field) const {
  return steps_.spec()[step_field] != options_.step_fields[step_field];
}

std::vector<float> Replay::ComputeMasses(const float* priorities, std::size_t rows) {
  float largest = largest_mass_.load(std::memory_order_relaxed);
  std::vector<float> masses(rows, largest);
  if (priorities) RequireFiniteAndNotNegative(priorities, rows);
  if (!priorities || !tree_) return masses;

  BestKernels().power(priorities, options_.alpha, masses.data(), rows);
  for (float& mass : masses) {
    if (mass <= largest) [[likely]] {
      continue;
    }
    mass = std::min(mass, kMaxMass);
    while (mass > largest && !largest_mass_.compare_exchange_weak(largest, mass)) {
    }
  }
  return masses;
}

void Replay::Add(Inputs fields, const std::int64_t* windows, const float* priorities,
                 std::size_t rows) {
  const std::vector<float> masses = ComputeMasses(priorities, rows);
  std::vector<const std::byte*> columns(fields.begin(), fields.end());
  columns.push_back(options_.window > 0 ? AsBytes(windows) : AsBytes(masses.data()));
  columns.push_back(AsBytes(masses.data()));
  items_.AppendAll(columns, rows);
  rate_limiter_.Add({.inserted = static_cast<std::int64_t>(rows)});
}

bool Replay::IsLive(const LockedIndex& locked, std::size_t slot) const {
  const std::int64_t* window = windows_ + slot * options_.window;
  const auto pinned = [&](std::int64_t step) { return locked.steps.IsPinned(step); };
  return std::all_of(window, window + options_.window, [&](std::int64_t step) {
    if (!pinned(step)) return false;
    if (!earlier_frames_) return true;
    const std::int64_t* frames = earlier_frames_ + locked.steps.SlotOf(step) * (depth_ - 1);
    return std::all_of(frames, frames + depth_ - 1, pinned);
  });
}

void Replay::Evict(std::int64_t until) {
  if (tree_) {
    items_.ForEachSegment(first_, std::min(until, end_), [&](auto slot, auto count, auto) {
      tree_->SetRange(slot, count, nullptr);
    });
  }
  first_ = std::max(first_, until);
  end_ = std::max(end_, first_);
}

// Removes evicted items from the index and adds the newly appended ones.
void Replay::SyncIndex(const LockedIndex& locked) {
  std::int64_t oldest = std::max(first_, locked.items.first());
  while (oldest < locked.items.end() && !IsLive(locked, locked.items.SlotOf(oldest))) ++oldest;
  Evict(oldest);
  if (tree_) {
    items_.ForEachSegment(end_, locked.items.end(), [&](auto slot, auto count, auto) {
      tree_->SetRange(slot, count, initial_masses_ + slot);
    });
  }
  end_ = locked.items.end();
}

// Writes to `slots` the item that lies at each fraction of the total mass. Overwrites `fractions`.
void Replay::FindSlots(const LockedIndex& locked, std::span<double> fractions,
                       std::span<std::size_t> slots) {
  if (tree_) {
    if (tree_->total() == 0) throw std::runtime_error("cannot sample: every priority is zero");
    for (double& fraction : fractions) fraction *= tree_->total();
    tree_->Find(fractions, slots);
    return;
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const auto offset =
        static_cast<std::int64_t>(fractions[i] * static_cast<double>(end_ - first_));
    slots[i] = locked.items.SlotOf(std::min(first_ + offset, end_ - 1));
  }
}

std::vector<std::size_t> Replay::SampleSlots(const LockedIndex& locked, std::size_t rows) {
  std::vector<double> fractions(rows);
  const double stratum = 1 / static_cast<double>(rows);
  for (std::size_t i = 0; i < rows; ++i) {
    fractions[i] = (static_cast<double>(i) + rng_.Uniform()) * stratum;
  }
  std::vector<std::size_t> slots(rows);
  FindSlots(locked, fractions, slots);
  for (std::size_t slot : slots) __builtin_prefetch(windows_ + slot * options_.window);

  // Writers interleave, so a few items near the oldest can lose their steps before older items do.
  // Replace those with new samples.
  for (std::size_t& slot : slots) {
    while (!IsLive(locked, slot)) {
      if (tree_) tree_->SetRange(slot, 1, nullptr);
      double fraction = rng_.Uniform();
      FindSlots(locked, {&fraction, 1}, {&slot, 1});
    }
  }
  return slots;
}

void Replay::GatherSteps(const LockedIndex& locked, std::span<const std::size_t> slots,
                         Batch& target) const {
  std::vector<std::size_t> frames;
  for (std::size_t i = 0; earlier_frames_ && i < slots.size(); ++i) {
    for (std::int64_t id : std::span(earlier_frames_ + slots[i] * (depth_ - 1), depth_ - 1)) {
      frames.push_back(locked.steps.SlotOf(id));
    }
    frames.push_back(slots[i]);
  }
  const Batch& source = steps_.storage();
  for (std::size_t f = 0; f < target.spec().size(); ++f) {
    Gather(target.At(f), source.At(f), source.row_bytes(f), IsStack(f) ? frames : slots);
  }
}

void Replay::ComputeImportanceWeights(std::span<const std::size_t> slots, float* weights) const {
  float min_mass = INFINITY;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    weights[i] = tree_ ? tree_->mass(slots[i]) : 1;
    min_mass = std::min(min_mass, weights[i]);
  }
  // The replay size and the total mass cancel out when dividing by the largest weight.
  for (std::size_t i = 0; i < slots.size(); ++i) weights[i] = min_mass / weights[i];
  BestKernels().power(weights, beta_, weights, slots.size());
}

std::optional<Replay::Sample> Replay::Draw(std::size_t rows) {
  Require(rows > 0, "the batch size must be at least 1");
  const std::size_t window = options_.window;
  Sample sample{Batch(options_.item_fields, rows),
                Batch(options_.step_fields, CheckedProduct(window, rows)),
                Batch({FieldOf<std::int64_t>("ids"), FieldOf<float>("weights")}, rows)};
  // Count the samples even if there is no live item. Otherwise the actors and the sampler could
  // wait for each other forever.
  rate_limiter_.Add({.sampled = static_cast<std::int64_t>(rows)});
  const LockedIndex locked(*this);
  if (first_ == end_) return std::nullopt;
  const std::vector<std::size_t> slots = SampleSlots(locked, rows);
  auto* ids = sample.draws.Column<std::int64_t>("ids");
  std::vector<std::size_t> step_slots(window * rows);
  for (std::size_t i = 0; i < rows; ++i) {
    ids[i] = locked.items.IdAt(slots[i]);
    for (std::size_t t = 0; t < window; ++t) {
      step_slots[t * rows + i] = locked.steps.SlotOf(windows_[slots[i] * window + t]);
    }
  }
  for (std::size_t f = 0; f < sample.items.spec().size(); ++f) {
    Gather(sample.items.At(f), items_.storage().At(f), sample.items.row_bytes(f), slots);
  }
  GatherSteps(locked, step_slots, sample.steps);
  Relabel(sample.items, sample.steps);
  ComputeImportanceWeights(slots, sample.draws.Column<float>("weights"));
  return sample;
}

void Replay::UpdatePriorities(const std::int64_t* ids, const float* priorities, std::size_t rows) {
  std::vector<float> masses = ComputeMasses(priorities, rows);
  if (!tree_) return;
  std::vector<std::size_t> slots;
  slots.reserve(rows);
  const LockedIndex locked(*this);
  for (std::size_t i = 0; i < rows; ++i) {
    if (ids[i] < first_ || ids[i] >= end_) continue;
    masses[slots.size()] = masses[i];
    slots.push_back(locked.items.SlotOf(ids[i]));
  }
  tree_->Set(slots, masses.data());
}

std::size_t Replay::size() {
  const LockedIndex locked(*this);
  return static_cast<std::size_t>(end_ - first_);
}

Replay::Index Replay::SaveIndex() {
  const LockedIndex locked(*this);
  Index index{first_, {}, largest_mass_, rng_};
  for (std::int64_t id = first_; tree_ && id < end_; ++id) {
    index.masses.push_back(tree_->mass(locked.items.SlotOf(id)));
  }
  return index;
}

void Replay::RestoreIndex(const Index& index) {
  const auto valid = [](float mass) { return mass >= 0 && mass <= kMaxMass; };
  Require(std::ranges::all_of(index.masses, valid) && valid(index.largest_mass),
          "a saved priority is out of range");
  const LockedIndex locked(*this);
  largest_mass_ = index.largest_mass;
  rng_ = index.rng;
  if (!tree_) return;
  Require(index.first >= 0 && index.first <= end_, "the saved priorities don't match the items");
  const std::int64_t first = std::max(first_, index.first);
  const std::int64_t end = std::min(end_, index.first + std::ssize(index.masses));
  items_.ForEachSegment(first, end, [&](auto slot, auto count, auto done) {
    tree_->SetRange(slot, count, index.masses.data() + (first - index.first) + done);
  });
}

}  // namespace hucc
