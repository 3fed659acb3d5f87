#include "graph/kernels.h"

#include "nn/kernels.h"

namespace hucc::graph {

extern const Kernels kKernels_avx512, kKernels_avx2, kKernels_portable;

const Kernels& KernelsNamed(std::string_view name) {
  [[maybe_unused]] const std::string_view supported = hucc::KernelsNamed(name).name;
#ifdef __x86_64__
  if (supported.starts_with("avx512")) return kKernels_avx512;
  if (supported == "avx2") return kKernels_avx2;
#endif
  return kKernels_portable;
}

}  // namespace hucc::graph
