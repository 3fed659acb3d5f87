#pragma once

#include "core/batch.h"
#include "core/rng.h"

namespace hucc {

// A batched function from named inputs to named outputs: a network, or a whole policy. It keeps
// nothing between calls. Recurrent state is an input and an output, and randomness is the caller's.
// Threads: one at a time, unless a subclass says otherwise.
class Function {
 public:
  Function(Spec inputs, Spec outputs) : inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}
  virtual ~Function() = default;

  const Spec& inputs() const { return inputs_; }
  const Spec& outputs() const { return outputs_; }
  virtual void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) = 0;

 private:
  Spec inputs_;
  Spec outputs_;
};

}  // namespace hucc
