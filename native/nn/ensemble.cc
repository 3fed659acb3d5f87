#include "nn/ensemble.h"

#include <algorithm>

namespace hucc {
namespace {

// A pass with fewer multiplications than this is not worth running in parallel.
constexpr std::size_t kMinParallelWork = 4'000'000;

float* FloatsAt(const Batch& batch, std::size_t field, std::size_t row) {
  return reinterpret_cast<float*>(batch.At(field, row));
}

void AddRowsToFirst(Batch& batch, std::size_t field, std::size_t rows) {
  float* const sums = FloatsAt(batch, field, 0);
  const std::size_t count = batch.row_bytes(field) / sizeof(float);
  for (std::size_t row = 1; row < rows; ++row) {
    for (std::size_t i = 0; i < count; ++i) sums[i] += sums[row * count + i];
  }
}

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

Batch Ensemble::Backward(const Pass& pass, const float* dy, bool of_input, bool of_weights) const {
  Require(!pass.tapes.empty(), "the backward pass needs a forward pass with record=True");
  Spec spec;
  for (const DenseLayer& layer : member().layers()) {
    if (!of_weights) break;
    spec.push_back(
        FieldOf<float>(std::to_string(spec.size()), {size(), layer.outputs, layer.inputs}));
    spec.push_back(FieldOf<float>(std::to_string(spec.size()), {size(), layer.outputs}));
  }
  const std::size_t tensors = spec.size(), inputs = member().inputs();
  if (of_input) spec.push_back(FieldOf<float>("x", {pass.rows, inputs}));
  // Tasks that contribute to the same gradient write to separate rows, which are summed afterwards.
  Batch gradients(spec, std::max(pass.parts, of_input ? size() : 1));
  ForEachTask(pass, [&](auto m, auto part, auto first, auto) {
    std::vector<float*> task_gradients;
    for (std::size_t f = 0; f < tensors; ++f) {
      task_gradients.push_back(FloatsAt(gradients, f, part) + m * spec[f].elements() / size());
    }
    members_[m].Backward(
        pass.tapes[m * pass.parts + part], dy + (m * pass.rows + first) * member().outputs(),
        of_input ? FloatsAt(gradients, tensors, m) + first * inputs : nullptr, task_gradients);
  });
  for (std::size_t f = 0; f < spec.size(); ++f)
    AddRowsToFirst(gradients, f, f < tensors ? pass.parts : size());
  return gradients;
}

}  // namespace hucc
