#pragma once

#include <span>
#include <vector>

namespace hucc {

// Finds the indices that satisfy a predicate, without branching on it. Episodes end at random, and
// a mispredicted branch costs more than a step of a small env.
// Threads: use from one thread at a time.
class Selection {
 public:
  // Returns each i in [0, count) for which predicate(i) is true. The result is valid until the next
  // call.
  template <typename Predicate>
  std::span<const std::size_t> Where(std::size_t count, Predicate predicate) {
    indices_.resize(count);
    std::size_t* const first = indices_.data();
    std::size_t found = 0;
    for (std::size_t index = 0; index < count; ++index) {
      first[found] = index;
      found += predicate(index);
    }
    return {first, found};
  }

 private:
  std::vector<std::size_t> indices_;
};

}  // namespace hucc
