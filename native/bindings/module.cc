#include "bindings/conversion.h"
#include "core/crc32c.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace {

// Each learner update frees memory that the next one allocates again. By default, glibc returns
// that memory to the kernel in between, and the resulting page faults take a fifth of a small
// learner's time.
void KeepFreedMemory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

}  // namespace

NB_MODULE(_native, module) {
  using namespace hucc::bindings;
  // A stuck actor's thread is detached and never frees its objects. That is expected, so nanobind
  // should not report them as leaks.
  nb::set_leak_warnings(false);
  module.def("keep_freed_memory", KeepFreedMemory);
  module.def("crc32c", [](const nb::bytes& data) {
    return hucc::Crc32c({static_cast<const std::uint8_t*>(data.data()), data.size()});
  });
  BindThreads(module);
  BindReplay(module);
  BindInference(module);
  BindEnvs(module);
  BindActors(module);
  BindGraph(module);
  BindBurst(module);
  BindGames(module);
  BindForest(module);
}
