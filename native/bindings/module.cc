#include "bindings/border.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace {

// An update frees what the next one allocates again. By default glibc hands that memory back to the
// kernel in between, and faulting it in again takes a fifth of a small learner's time.
void KeepFreedMemory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

}  // namespace

NB_MODULE(_native, module) {
  using namespace hucc::bindings;
  // A stuck actor is abandoned with all that it holds, which is no leak worth a page of warnings.
  nb::set_leak_warnings(false);
  module.def("keep_freed_memory", KeepFreedMemory);
  BindThreads(module);
  BindReplay(module);
  BindInference(module);
  BindBackprop(module);
  BindEnvs(module);
  BindActors(module);
  BindGames(module);
  BindForest(module);
}
