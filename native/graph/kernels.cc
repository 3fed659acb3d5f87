#include "graph/kernels.h"

#include "nn/kernels.h"

namespace hucc::graph {

extern const Kernels kKernels_avx512, kKernels_avx2, kKernels_portable;
extern const ProductKernels kProductKernels_avx512, kProductKernels_avx2, kProductKernels_portable;
extern const ImageKernels kImageKernels_avx512, kImageKernels_avx2, kImageKernels_portable;

const Kernels& KernelsNamed(std::string_view name) {
  [[maybe_unused]] const std::string_view supported = hucc::KernelsNamed(name).name;
#ifdef __x86_64__
  if (supported.starts_with("avx512")) return kKernels_avx512;
  if (supported == "avx2") return kKernels_avx2;
#endif
  return kKernels_portable;
}

const ProductKernels& ProductKernelsOf([[maybe_unused]] const Kernels& kernels,
                                       [[maybe_unused]] bool for_pairs) {
#ifdef __x86_64__
  if (&kernels == &kKernels_avx512 && (!for_pairs || __builtin_cpu_supports("avx512bf16"))) {
    return kProductKernels_avx512;
  }
  if (&kernels != &kKernels_portable) return kProductKernels_avx2;
#endif
  return kProductKernels_portable;
}

const ImageKernels& ImageKernelsOf([[maybe_unused]] const Kernels& kernels) {
#ifdef __x86_64__
  if (&kernels == &kKernels_avx512) return kImageKernels_avx512;
  if (&kernels == &kKernels_avx2) return kImageKernels_avx2;
#endif
  return kImageKernels_portable;
}

}  // namespace hucc::graph
