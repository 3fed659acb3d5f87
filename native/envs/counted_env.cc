#include "envs/counted_env.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hucc {
namespace {

// Counts saturate here. This leaves headroom for threads that increment a bucket at the same time.
constexpr std::uint32_t kMaxCount = 1u << 31;

Spec TableSpec() {
  Spec spec;
  for (std::int64_t size : StateCounts::kSizes) {
    spec.push_back(FieldOf<std::uint32_t>(std::to_string(size), {static_cast<std::size_t>(size)}));
  }
  return spec;
}

std::uint32_t* Bucket(const Batch& tables, std::size_t table, std::int64_t index) {
  return reinterpret_cast<std::uint32_t*>(tables.At(table)) + index;
}

}  // namespace

StateCounts::StateCounts() : tables_(TableSpec(), 1) {}

std::uint32_t StateCounts::Visit(const float* projection) {
  std::int64_t code = 0;
  for (std::size_t j = kBits; j-- > 0;) code = 2 * code + (projection[j] > 0 ? 1 : -1);
  std::uint32_t min_count = kMaxCount;
  for (std::size_t table = 0; table < kSizes.size(); ++table) {
    const std::int64_t size = kSizes[table];
    std::uint32_t* bucket = Bucket(tables_, table, (code % size + size) % size);
    if (__atomic_load_n(bucket, __ATOMIC_RELAXED) >= kMaxCount) continue;
    min_count = std::min(min_count, __atomic_add_fetch(bucket, 1, __ATOMIC_RELAXED));
  }
  return min_count;
}

double StateCounts::Distinct() const {
  std::int64_t used = 0;
  for (std::size_t table = 0; table < kSizes.size(); ++table) {
    const std::uint32_t* buckets = Bucket(tables_, table, 0);
    for (std::int64_t i = 0; i < kSizes[table]; ++i) {
      used += __atomic_load_n(buckets + i, __ATOMIC_RELAXED) > 0;
    }
  }
  return static_cast<double>(used) / kSizes.size();
}

CountedEnv::CountedEnv(std::shared_ptr<VecEnv> env, std::shared_ptr<Function> projection,
                       std::shared_ptr<StateCounts> counts, float bonus)
    : VecEnv(env->buffers()),
      env_(std::move(env)),
      projection_(std::move(projection)),
      counts_(std::move(counts)),
      bonus_(bonus),
      observation_(Select(projection_->inputs(), {&buffers()->observation})),
      final_observation_(Select(projection_->inputs(), {&buffers()->final_observation})),
      reached_(projection_->inputs(), size()),
      projected_(projection_->outputs(), size()) {
  Require(projected_.spec() == Spec{FieldOf<float>("output", {StateCounts::kBits})},
          "a projection must output one float32 for each bit");
}

void CountedEnv::Step() {
  std::fill_n(shaping(), size(), 0.f);  // most envs never overwrite this field
  env_->Step();
  for (std::size_t env = 0; env < size(); ++env) {
    const bool ended = terminated()[env] || truncated()[env];
    reached_.Write(env, ended ? final_observation_ : observation_, env, 1);
  }
  Rng unused;
  projection_->Call(std::as_const(reached_).columns(), projected_.columns(), size(), unused);
  for (std::size_t env = 0; env < size(); ++env) {
    if (idle()[env]) continue;
    const std::uint32_t count = counts_->Visit(reinterpret_cast<float*>(projected_.At(0, env)));
    shaping()[env] += bonus_ / std::sqrt(static_cast<float>(count));
  }
}

}  // namespace hucc
