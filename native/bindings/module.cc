#include "bindings/border.h"

NB_MODULE(_native, module) {
  using namespace hucc::bindings;
  // A stuck actor is abandoned with all that it holds, which is no leak worth a page of warnings.
  nb::set_leak_warnings(false);
  BindThreads(module);
  BindReplay(module);
  BindInference(module);
  BindEnvs(module);
  BindActors(module);
}
