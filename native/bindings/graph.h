// What other bindings need of a Program's. The functions need the GIL.
#pragma once

#include "bindings/conversion.h"
#include "graph/program.h"

namespace hucc::bindings {

using RawBytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

inline std::span<std::byte> SpanOf(const RawBytes& bytes) {
  return {reinterpret_cast<std::byte*>(bytes.data()), bytes.size()};
}

// Returns the program of a Python Program, and keeps its memory alive. Throws
// std::invalid_argument if the object is of another type.
std::shared_ptr<graph::Program> ProgramOf(nb::handle program);

}  // namespace hucc::bindings
