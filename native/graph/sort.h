// Threads: as for the operations of operations.h.
#pragma once

#include "graph/operations.h"

namespace hucc::graph {

// Sets the int64 `indices` to the stable order of the float32 `values` along their last axis. As in
// torch, NaN is the largest value.
Operation ArgSort(const Array& indices, const Array& values, bool is_descending);

}  // namespace hucc::graph
