#include "nn/kernels.h"

#include <stdexcept>
#include <string>
#include <vector>

namespace hucc {

extern const Kernels kKernels_avx512, kKernels_avx2, kKernels_portable;

std::span<const Kernels* const> AvailableKernels() {
  static const std::vector<const Kernels*> available = [] {
    std::vector<const Kernels*> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512bw")) found.push_back(&kKernels_avx512);
      found.push_back(&kKernels_avx2);
    }
#endif
    found.push_back(&kKernels_portable);
    return found;
  }();
  return available;
}

const Kernels& BestKernels() { return *AvailableKernels().front(); }

bool HasQuickBfloat16() {
#ifdef __x86_64__
  // Intel CPUs also have the bfloat16 dot product, but at half the throughput of float32.
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

const Kernels& KernelsNamed(std::string_view name) {
  for (const Kernels* kernels : AvailableKernels()) {
    if (kernels->name == name) return *kernels;
  }
  throw std::invalid_argument("this CPU has no instruction set named " + std::string(name));
}

}  // namespace hucc
