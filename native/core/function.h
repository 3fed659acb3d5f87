#pragma once

#include "core/batch.h"
#include "core/rng.h"

namespace hucc {

// A batched function from named inputs to named outputs, such as a network or a whole policy. It
// keeps no state between calls: recurrent state is both an input and an output, and the caller
// supplies the random number generator.
// Threads: use from one thread at a time, unless a subclass says otherwise.
class Function {
 public:
  Function(Spec inputs, Spec outputs) : inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}
  virtual ~Function() = default;

  const Spec& inputs() const { return inputs_; }
  const Spec& outputs() const { return outputs_; }
  // Reads `rows` rows from `in` and writes as many to `out`. The columns are in the order of
  // inputs() and outputs().
  virtual void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) = 0;

 private:
  Spec inputs_;
  Spec outputs_;
};

}  // namespace hucc
