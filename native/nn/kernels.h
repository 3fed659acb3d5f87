// SIMD kernels, compiled once an instruction set and chosen at run time, so that one build runs on
// every node. Threads: any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace hucc {

enum class Activation { kNone, kRelu, kTanh, kGelu };

struct DenseLayer {
  const float* weight;  // [outputs, inputs], as torch keeps it
  const float* bias;    // [outputs]
  std::size_t inputs;
  std::size_t outputs;
  Activation activation;
  // A LayerNorm's, [outputs], before the activation. Neither it nor GELU has a backward pass.
  const float* norm_weight = nullptr;
  const float* norm_bias = nullptr;
  // To multiply in bfloat16: the weight as Kernels::halve gives it, and room for a block of as
  // many pairs of inputs. Sums stay float32.
  const std::uint32_t* halved_weight = nullptr;
  std::uint32_t* halved_input = nullptr;
};

struct Kernels {
  const char* name;
  // Activations are feature-major, [features, block_rows]: SIMD lanes run along the batch, so any
  // layer width is as fast as any other, and weights need no repacking.
  std::size_t block_rows;
  // Computes at least the first `rows` of a block, and perhaps more of it.
  void (*dense)(const DenseLayer& layer, const float* x, float* y, std::size_t rows);
  // dx = the gradient of the layer's input, given dy, that of its output before the activation.
  void (*dense_backward)(const DenseLayer& layer, const float* dy, float* dx, std::size_t rows);
  // Takes gradients back through an activation, given the `count` values that it gave.
  void (*activation_backward)(Activation activation, const float* y, float* dy, std::size_t count);
  // Adds to the gradients of the weight and the bias, over blocks that are `stride` floats apart.
  // Rows that pad the last block must be zero in dy, and finite in x.
  void (*dense_gradients)(const DenseLayer& layer, const float* x, const float* dy,
                          std::size_t stride, std::size_t rows, float* weight, float* bias);
  // One step of an LSTM, for a block. Its gates are the sum of two blocks, each in torch's order.
  void (*lstm)(const float* from_input, const float* from_hidden, std::size_t width, float* hidden,
               float* cell);
  // Turns means, log-deviations and standard noise into tanh of the sample, its log-density and the
  // scaled noise. `count` is a multiple of block_rows.
  void (*squash)(float* means, float* log_stds, float* noise, std::size_t count);
  // y = x^exponent to within 1e-5, for finite x >= 0 and exponent >= 0. y may be x.
  void (*power)(const float* x, float exponent, float* y, std::size_t count);
  // Rounds a layer's weight to pairs of bfloat16, [outputs, (inputs + 1) / 2]. Null unless these
  // kernels multiply in that.
  void (*halve)(const DenseLayer& layer, std::uint32_t* pairs);
};

// Those that this CPU can run, the fastest first.
std::span<const Kernels* const> AvailableKernels();
const Kernels& BestKernels();
// Null unless bfloat16 is quicker on this CPU.
const Kernels* Bfloat16Kernels();
const Kernels& KernelsNamed(std::string_view name);

}  // namespace hucc
