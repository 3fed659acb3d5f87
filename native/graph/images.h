// The operations of pooling and normalisation. Their arrays are float32, channels-last and
// contiguous. operations.h states the contract of an operation, and its threading. Large
// ones use the pool, and their results do not depend on its size.
#pragma once

#include "graph/operations.h"

namespace hucc::graph {

// `images` and `gradient` are [images, height, width, channels], and `pooled` has a row and a
// column for each window. A backward pass sets `gradient`, which is otherwise null.
Operation Pool(PoolingPass pass, const Array& images, const Array& pooled, const Array* gradient,
               std::vector<PoolingWindow> rows, std::vector<PoolingWindow> columns,
               const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool);

// The arrays are y, the mean, the variance, the scale, x, the weight and the bias: see
// Normalization.
Operation Normalize(const std::vector<Array>& arrays, float epsilon, const Kernels& kernels,
                    std::shared_ptr<ThreadPool> thread_pool);

// The arrays are the gradients of x, the weight, the bias and y, followed by x, the mean, the scale
// and the weight.
Operation NormalizeBackward(const std::vector<Array>& arrays, const Kernels& kernels,
                            std::shared_ptr<ThreadPool> thread_pool);

}  // namespace hucc::graph
