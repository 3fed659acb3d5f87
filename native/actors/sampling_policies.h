#pragma once

#include "core/function.h"
#include "core/model_locker.h"

namespace hucc {

// The base class of policies that sample from a distribution, and report the sample's "log_prob".
//
// The network's first output starts with the distribution's parameters. Any further elements, such
// as a value, are ignored. Its other outputs, such as a recurrent state, follow the policy's own.
// Call throws std::invalid_argument if a parameter is not finite.
class SamplingPolicy : public Function {
 public:
  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) final;

 protected:
  // The policy's inputs are the network's, followed by `more_inputs`.
  SamplingPolicy(std::shared_ptr<Function> network, std::size_t parameters, const Spec& more_inputs,
                 const Spec& outputs);

  // `scores` is [rows, width()], and `in` has only the columns of `more_inputs`.
  virtual void Sample(const float* scores, Inputs in, Outputs out, std::size_t rows, Rng& rng) = 0;
  std::size_t width() const { return network_->outputs()[0].elements(); }

 private:
  const std::shared_ptr<Function> network_;
  std::vector<float> scores_;
  std::vector<std::byte*> network_outputs_;
};

// Samples each element of "action" from its own softmax. The network gives the logits of one
// element after another, and the mask has a byte for each logit. An element that has no legal value
// is drawn uniformly.
class Categorical : public SamplingPolicy {
 public:
  struct Options {
    Field action;  // int64, or int8
    std::vector<std::size_t> sizes;
    std::vector<std::int64_t> starts;  // added to each element's index
    std::optional<Field> mask;
  };

  // Throws std::invalid_argument if the options and the network don't match.
  Categorical(std::shared_ptr<Function> network, Options options);

 private:
  void Sample(const float* scores, Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

  const Options options_;
  std::vector<float> weights_;
};

// Samples "unclipped" from a Gaussian with the network's means, and with log standard deviations
// that are one of the locker's tensors. "action" is shift + scale * unclipped, within its bounds.
class Gaussian : public SamplingPolicy {
 public:
  struct Options {
    Field action;
    std::vector<float> shift, scale, low, high;
    std::string log_std;  // the tensor's name
  };

  // Throws std::invalid_argument if the options, the network and the locker don't match.
  Gaussian(std::shared_ptr<Function> network, std::shared_ptr<const ModelLocker> locker,
           Options options);

 private:
  void Sample(const float* scores, Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

  const std::shared_ptr<const ModelLocker> locker_;
  const Options options_;
  const std::size_t log_std_;  // its index in the locker
};

}  // namespace hucc
