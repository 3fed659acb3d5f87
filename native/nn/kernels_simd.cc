// This file is compiled once per instruction set: see nn/simd.h.
#include "nn/kernels.h"
#include "nn/simd.h"

namespace hucc {
namespace {

void Power(const float* x, float exponent, float* y, size_t count) {
  const Floats at_zero = Splat(exponent == 0 ? 1.f : 0.f);
  const auto raise = [&](Floats base) {
    return base > 0.f ? Exp2(exponent * Log2(base)) : at_zero;
  };
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, raise(Load(x + i)));
  if (i == count) return;
  Floats tail{};
  __builtin_memcpy(&tail, x + i, (count - i) * sizeof(float));
  tail = raise(tail);
  __builtin_memcpy(y + i, &tail, (count - i) * sizeof(float));
}

}  // namespace

#define HUCC_DEFINE_KERNELS_NAMED(isa) extern const Kernels kKernels_##isa = {#isa, Power}
#define HUCC_DEFINE_KERNELS(isa) HUCC_DEFINE_KERNELS_NAMED(isa)
HUCC_DEFINE_KERNELS(HUCC_ISA);

}  // namespace hucc
