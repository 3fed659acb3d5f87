// SIMD kernels. They are compiled once per instruction set and selected at run time, so that one
// build runs on every node.
// Threads: every function here is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace hucc {

enum class Activation { kNone, kRelu, kTanh, kGelu };

struct DenseLayer {
  const float* weight;  // [outputs, inputs], as torch stores it
  const float* bias;    // [outputs]
  std::size_t inputs;
  std::size_t outputs;
  Activation activation;
  // The parameters of an optional LayerNorm before the activation, each [outputs]. LayerNorm and
  // GELU have no backward pass.
  const float* norm_weight = nullptr;
  const float* norm_bias = nullptr;
  // Set these to multiply in bfloat16, while still accumulating in float32. `bf16_weight` is the
  // output of Kernels::pack_bf16, and `bf16_input` is scratch space, [(inputs + 1) / 2,
  // block_rows].
  const std::uint32_t* bf16_weight = nullptr;
  std::uint32_t* bf16_input = nullptr;
};

// The kernels for one instruction set.
struct Kernels {
  const char* name;
  // The number of rows in a block. Kernels work on feature-major blocks, [features, block_rows].
  // The SIMD lanes run along the batch, so all layer widths are equally efficient and weights need
  // no repacking.
  std::size_t block_rows;
  // Applies a layer to block x and writes block y. Computes the first `rows` rows, and possibly
  // more.
  void (*dense)(const DenseLayer& layer, const float* x, float* y, std::size_t rows);
  // Computes dx from dy, the gradient of the layer's pre-activation output. The first `activated`
  // features of its input x came out of `activation`, and dx is backpropagated through that too.
  void (*dense_backward)(const DenseLayer& layer, Activation activation, std::size_t activated,
                         const float* x, const float* dy, float* dx, std::size_t rows);
  // Accumulates the weight and bias gradients over blocks that are `stride` floats apart. The
  // padding rows of the last block must be zero in dy and finite in x.
  void (*dense_gradients)(const DenseLayer& layer, const float* x, const float* dy,
                          std::size_t stride, std::size_t rows, float* weight, float* bias);
  // Runs one LSTM step on a block, updating `hidden` and `cell` in place. The gate pre-activations
  // are from_input + from_hidden, each [4 * width, block_rows] in torch's gate order.
  void (*lstm)(const float* from_input, const float* from_hidden, std::size_t width, float* hidden,
               float* cell);
  // Samples a tanh-squashed Gaussian in place, from standard normal `noise`. Afterwards `means`
  // holds the squashed sample, `log_stds` holds its log-density, and `noise` holds noise * std.
  // `count` must be a multiple of block_rows.
  void (*squashed_sample)(float* means, float* log_stds, float* noise, std::size_t count);
  // Computes y = x^exponent to within 1e-5, for finite x >= 0 and exponent >= 0. y may alias x.
  void (*power)(const float* x, float exponent, float* y, std::size_t count);
  // Rounds a layer's weight to bfloat16 and packs it in pairs, [outputs, (inputs + 1) / 2]. Null
  // unless these kernels multiply in bfloat16.
  void (*pack_bf16)(const DenseLayer& layer, std::uint32_t* pairs);
};

// Returns the float32 kernels that this CPU supports, fastest first.
std::span<const Kernels* const> AvailableKernels();
const Kernels& BestKernels();
// Returns the bfloat16 kernels if they are faster than float32 on this CPU, and null otherwise.
const Kernels* Bfloat16Kernels();
// Throws std::invalid_argument if this CPU supports no kernels with that name.
const Kernels& KernelsNamed(std::string_view name);

}  // namespace hucc
