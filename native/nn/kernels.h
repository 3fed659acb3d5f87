// SIMD kernels. They are compiled once per instruction set and selected at run time, so that one
// build runs on every node.
// Threads: every function here is thread-safe.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace hucc {

// The kernels for one instruction set.
struct Kernels {
  const char* name;
  // Computes y = x^exponent to within 1e-5, for finite x >= 0 and exponent >= 0. y may alias x.
  void (*power)(const float* x, float exponent, float* y, std::size_t count);
};

// Returns the kernels that this CPU supports, fastest first.
std::span<const Kernels* const> AvailableKernels();
const Kernels& BestKernels();
// Whether matrix products are faster in bfloat16 than in float32 on this CPU.
bool HasQuickBfloat16();
// Throws std::invalid_argument if this CPU supports no kernels with that name.
const Kernels& KernelsNamed(std::string_view name);

}  // namespace hucc
