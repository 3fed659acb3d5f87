#pragma once

#include "bindings/conversion.h"
#include "nn/ensemble.h"

namespace hucc::bindings {

template <std::size_t kAxes>
using Floats = nb::ndarray<float, nb::ndim<kAxes>, nb::c_contig, nb::device::cpu>;

// An Ensemble, with references that keep its parameter arrays alive. Each array's leading axis is
// the member.
struct BoundEnsemble {
  std::vector<Floats<3>> weights;
  std::vector<Floats<2>> biases;
  Ensemble ensemble;
};

}  // namespace hucc::bindings
