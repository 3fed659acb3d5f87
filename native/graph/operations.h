// The operations that a Program is made of. Each function here checks its arrays, and returns an
// operation that works on them whenever it is called. The arrays must outlive the operation. The
// functions throw std::invalid_argument if the arrays have unsuitable shapes or dtypes.
// Threads: call an operation from one thread at a time.
#pragma once

#include <functional>
#include <memory>

#include "core/thread_pool.h"
#include "graph/kernels.h"
#include "graph/strided.h"

namespace hucc::graph {

using Operation = std::function<void()>;

// Sets arrays[0] to a function of the other arrays. They are all float32 or all int64, and have one
// shape. An input may be the output itself, but must not overlap it otherwise. The operation throws
// std::invalid_argument if it divides an integer by zero.
Operation Map(Function function, const std::vector<Array>& arrays, const Kernels& kernels,
              std::shared_ptr<ThreadPool> thread_pool);

// Applies the instructions to each element of arrays of one shape. Those that are only read may be
// uint8 or bool, and the rest are float32. A target that repeats along some axes accumulates, as
// below. Large work is split among the pool's threads, which does not change its result.
Operation MapFloats(std::vector<Instruction> instructions, const std::vector<Array>& arrays,
                    const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool);

// Combines each element of `values` into the corresponding one of `totals`, with kAdd, kMultiply,
// kMaximum or kMinimum. `totals` has a stride of zero along the axes that are reduced.
Operation Accumulate(Function function, const Array& totals, const Array& values,
                     const Kernels& kernels, std::shared_ptr<ThreadPool> thread_pool);

// Copies `source` to `target`, converting the dtype as torch does.
Operation Copy(const Array& target, const Array& source, const Kernels& kernels,
               std::shared_ptr<ThreadPool> thread_pool);

// Divides [0, count) into ranges, as many as the threads and the number of `elements` in all are
// worth. Returns an operation that runs part(first, end) for all of them at once.
Operation InParts(std::int64_t count, std::int64_t elements,
                  std::shared_ptr<ThreadPool> thread_pool,
                  const std::function<Operation(std::int64_t, std::int64_t)>& part);

// The operation throws std::invalid_argument with this message if a bool in `conditions` is false.
Operation Check(const Array& conditions, std::string message);

// Indexing along one axis. `indices` is int64, and has the shape of `values`. `table` has that
// shape too, and one more axis at the end, which is the one that is indexed. The operations throw
// std::invalid_argument, naming the `origin`, if an index is out of range.
enum class Indexing {
  kGather,      // values[i] = table[i, indices[i]]
  kScatter,     // table[i, indices[i]] = values[i]
  kScatterAdd,  // table[i, indices[i]] += values[i], for float32 or int64
};
Operation Index(Indexing indexing, const Array& values, const Array& table, const Array& indices,
                std::string origin);

// c = epilogue(start + a * b), for c [batch, rows..., columns], a [batch, rows..., depth...] and
// b [batch, depth..., columns]. The rows and the depth may each have several axes, which makes it a
// convolution. a and b are both float32, or both what Pair makes, and must not overlap c. The
// columns or the rows of c must be adjacent. `start` and `saved` have its shape, or are null.
// `start` may be c, and then rows may overlap if they have the same index along the first row axis.
// Of plain matrices, b may be float32 although a is pairs, and is then rounded as it is read: see
// Product::rounds_b. If the rows of c are adjacent, a and b swap those roles.
// A large product is split among the pool's threads, which does not change its result.
Operation MatrixProduct(const Array& c, const Array& a, const Array& b, const Array* start,
                        Epilogue epilogue, const Array* saved, const Kernels& kernels,
                        std::shared_ptr<ThreadPool> thread_pool);

// Rounds two float32 arrays to bfloat16, and puts them in the low and the high half of each int32.
Operation Pair(const Array& pairs, const Array& first, const Array& second, const Kernels& kernels);

}  // namespace hucc::graph
