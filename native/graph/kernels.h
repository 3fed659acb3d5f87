// The SIMD kernels of a Program. Like those of nn/kernels.h, they are compiled once per instruction
// set.
// Threads: every function here is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/image_kernels.h"
#include "graph/map.h"
#include "graph/product.h"

namespace hucc::graph {

struct Kernels {
  void (*map)(const Block& block);
};

// Throws std::invalid_argument if this CPU does not support that instruction set.
const Kernels& KernelsNamed(std::string_view name);
// Returns the product's kernels for the same instruction set. If it cannot multiply pairs of
// bfloat16 on this CPU, those for pairs emulate that.
const ProductKernels& ProductKernelsOf(const Kernels& kernels, bool for_pairs);
const ImageKernels& ImageKernelsOf(const Kernels& kernels);

}  // namespace hucc::graph
