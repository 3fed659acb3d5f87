#include "nn/ensemble.h"

#include <algorithm>

namespace hucc {
namespace {

// A pass with fewer multiplications than this is not worth running in parallel.
constexpr std::size_t kMinParallelWork = 4'000'000;

}  // namespace

Ensemble::Ensemble(std::vector<Backprop> members, std::shared_ptr<ThreadPool> thread_pool)
    : members_(std::move(members)), thread_pool_(std::move(thread_pool)) {
  Require(!members_.empty(), "an ensemble needs at least one member");
}

template <typename Work>
void Ensemble::ForEachTask(const Pass& pass, Work work) const {
  const auto run = [&](std::size_t task) {
    const std::size_t part = task % pass.parts, first = pass.rows * part / pass.parts;
    work(task / pass.parts, part, first, pass.rows * (part + 1) / pass.parts - first);
  };
  if (pass.parallel) return thread_pool_->Run(size() * pass.parts, run);
  for (std::size_t task = 0; task < size(); ++task) run(task);
}

Ensemble::Pass Ensemble::Forward(const float* x, float* y, std::size_t rows, bool record) const {
  std::size_t work = 0;
  for (const DenseLayer& layer : member().layers())
    work += size() * rows * layer.inputs * layer.outputs;
  const std::size_t threads = work >= kMinParallelWork ? thread_pool_->size() : 1;
  Pass pass{rows, std::max<std::size_t>(1, threads / size()), threads > 1, {}};
  pass.tapes.resize(record ? size() * pass.parts : 0);
  ForEachTask(pass, [&](auto m, auto part, auto first, auto count) {
    members_[m].Forward(x + first * member().inputs(), y + (m * rows + first) * member().outputs(),
                        count, record ? &pass.tapes[m * pass.parts + part] : nullptr);
  });
  return pass;
}

std::vector<std::size_t> Ensemble::ParameterSizes() const {
  std::vector<std::size_t> sizes;
  for (const DenseLayer& layer : member().layers()) {
    sizes.insert(sizes.end(), {size() * layer.outputs * layer.inputs, size() * layer.outputs});
  }
  return sizes;
}

void Ensemble::Backward(const Pass& pass, const float* dy, float* dx,
                        std::span<float* const> gradients) const {
  Require(!pass.tapes.empty(), "the backward pass needs a forward pass with record=True");
  // Tasks that run at once and contribute to one gradient add to copies of it, which are summed.
  struct Sum {
    float* result;
    std::size_t size;
    std::vector<float> copies;
    float* operator[](std::size_t copy) { return copy ? &copies[(copy - 1) * size] : result; }
  };
  const auto start_sum = [](float* result, std::size_t size, std::size_t copies) {
    std::fill_n(result, size, 0.f);
    return Sum{result, size, std::vector<float>((copies - 1) * size)};
  };
  const std::size_t inputs = member().inputs();
  const std::vector<std::size_t> sizes = ParameterSizes();
  std::vector<Sum> sums;
  for (float* each : gradients) sums.push_back(start_sum(each, sizes[sums.size()], pass.parts));
  if (dx) sums.push_back(start_sum(dx, pass.rows * inputs, size()));

  ForEachTask(pass, [&](auto m, auto part, auto first, auto) {
    std::vector<float*> own(gradients.size());
    for (std::size_t f = 0; f < own.size(); ++f) own[f] = sums[f][part] + m * sizes[f] / size();
    members_[m].Backward(pass.tapes[m * pass.parts + part],
                         dy + (m * pass.rows + first) * member().outputs(),
                         dx ? sums.back()[m] + first * inputs : nullptr, own);
  });
  for (Sum& sum : sums) {
    for (std::size_t first = 0; first < sum.copies.size(); first += sum.size) {
      for (std::size_t i = 0; i < sum.size; ++i) sum.result[i] += sum.copies[first + i];
    }
  }
}

}  // namespace hucc
