#pragma once

#include <span>
#include <vector>

namespace hucc {

// Finds the indices at which a test holds, without a branch: which envs end an episode is random,
// and a misprediction costs more than a small env's step.
class Selection {
 public:
  // Valid until the next call.
  template <typename Test>
  std::span<const std::size_t> Of(std::size_t count, Test test) {
    indices_.resize(count);
    std::size_t* const first = indices_.data();
    std::size_t found = 0;
    for (std::size_t index = 0; index < count; ++index) {
      first[found] = index;
      found += test(index);
    }
    return {first, found};
  }

 private:
  std::vector<std::size_t> indices_;
};

}  // namespace hucc
