#include <algorithm>

#include "graph/operations.h"

namespace hucc::graph {
namespace {

// A product with fewer multiplications than this is not worth running in parallel.
constexpr double kMinParallelProduct = 1e6;

Matrix MatrixAt(const Array& array, std::int64_t member, std::int64_t row, std::int64_t column) {
  const Shape& strides = array.strides;
  const std::int64_t offset = member * strides[0] + row * strides[1] + column * strides[2];
  return {reinterpret_cast<float*>(array.data) + offset, strides[1], strides[2]};
}

}  // namespace

Operation MatrixProduct(const Array& c, const Array& a, const Array& b, bool accumulates,
                        const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool) {
  for (const Array* array : {&c, &a, &b}) {
    Require(array->dtype == kDTypeOf<float> && array->shape.size() == 3,
            "a matrix product needs float32 arrays with three axes");
  }
  const std::int64_t batch = c.shape[0], rows = c.shape[1], columns = c.shape[2],
                     depth = a.shape[2];
  Require(a.shape == Shape{batch, rows, depth} && b.shape == Shape{batch, depth, columns} &&
              (columns == 1 || c.strides[2] == 1),
          "a matrix product's shapes don't match");
  const double work = static_cast<double>(batch * rows * columns) * static_cast<double>(depth);
  const auto parts =
      static_cast<std::int64_t>(work < kMinParallelProduct ? 1 : thread_pool->size());
  const std::function<void(std::size_t)> run_part = [=, &kernels](std::size_t part) {
    // The longer side is split, in multiples of 16.
    const bool splits_rows = rows > columns;
    const std::int64_t side = splits_rows ? rows : columns, share = (side / parts + 16) / 16 * 16;
    const std::int64_t first = share * static_cast<std::int64_t>(part);
    const std::int64_t count = std::min(share, side - first);
    const std::int64_t row = splits_rows ? first : 0, column = splits_rows ? 0 : first;
    for (std::int64_t member = 0; member < batch && count > 0; ++member) {
      kernels.multiply({MatrixAt(c, member, row, column), MatrixAt(a, member, row, 0),
                        MatrixAt(b, member, 0, column), splits_rows ? count : rows,
                        splits_rows ? columns : count, depth, accumulates});
    }
  };
  return [=] { parts == 1 ? run_part(0) : thread_pool->Run(parts, run_part); };
}

Operation MlpForward(std::shared_ptr<const Ensemble> ensemble, const Array& x, const Array& y,
                     std::shared_ptr<Ensemble::Pass> pass) {
  Require(x.shape.size() == 2, "an MLP's input must have two axes");
  const std::size_t rows = x.shape[0];
  const float* const inputs = x.Floats(rows * ensemble->member().inputs());
  float* const outputs = y.Floats(ensemble->size() * rows * ensemble->member().outputs());
  return [=] {
    if (pass) *pass = {};  // first, so that the new pass can reuse its memory
    Ensemble::Pass done = ensemble->Forward(inputs, outputs, rows, pass != nullptr);
    if (pass) *pass = std::move(done);
  };
}

Operation MlpBackward(std::shared_ptr<const Ensemble> ensemble, std::size_t rows,
                      std::shared_ptr<const Ensemble::Pass> pass, const Array& dy, const Array* dx,
                      const std::vector<Array>& gradients) {
  const Backprop& member = ensemble->member();
  const float* const of_outputs = dy.Floats(ensemble->size() * rows * member.outputs());
  float* const of_inputs = dx ? dx->Floats(rows * member.inputs()) : nullptr;
  const std::vector<std::size_t> sizes = ensemble->ParameterSizes();
  Require(gradients.empty() || gradients.size() == sizes.size(),
          "there must be one gradient for each weight and bias");
  std::vector<float*> of_parameters;
  for (const Array& each : gradients)
    of_parameters.push_back(each.Floats(sizes[of_parameters.size()]));
  return [=] { ensemble->Backward(*pass, of_outputs, of_inputs, of_parameters); };
}

}  // namespace hucc::graph
