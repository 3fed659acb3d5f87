// The dense-layer kernels. This file is compiled once per instruction set: see nn/simd.h.
#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include "nn/kernels.h"
#include "nn/simd.h"

namespace hucc {
namespace {

// x * Phi(x), to within 1e-6. The polynomial approximates log2(Phi(-|x|)). Phi(-|x|) is negligible
// for |x| > 6.
HUCC_INLINE Floats Gelu(Floats x) {
  Floats magnitude = (Floats)((Ints)x & 0x7fffffff);
  magnitude = magnitude < 6.f ? magnitude : Splat(6.f);
  Floats tail = Splat(-0.00047885268f);
  constexpr float kTerms[] = {0.0071269529f, -0.051944692f, -0.45984856f, -1.1508638f, -1.0000245f};
  for (float term : kTerms) tail = tail * magnitude + term;
  return (x < 0.f ? Floats{} : x) - magnitude * Exp2InRange(tail);
}

template <Activation kActivation>
HUCC_INLINE Floats Activate(Floats x) {
  if constexpr (kActivation == Activation::kGelu) return Gelu(x);
  if constexpr (kActivation == Activation::kRelu) return x < 0.f ? Floats{} : x;
  if constexpr (kActivation == Activation::kTanh) return 1.f - 2.f / (Exp2(2.88539008f * x) + 1.f);
  return x;
}

// Backpropagates a gradient through an activation whose output is at `y`.
template <Activation kActivation>
HUCC_INLINE Floats ThroughActivation(Floats gradient, const float* y) {
  if constexpr (kActivation == Activation::kRelu) return Load(y) > 0.f ? gradient : Floats{};
  if constexpr (kActivation == Activation::kTanh) return gradient * (1.f - Load(y) * Load(y));
  return gradient;
}

// The kind of matrix product. kBackward reads the weight transposed and adds no bias, and its
// `bias` points to the outputs of the activation that it then backpropagates through. In kBf16,
// each input element is a pair of bfloat16 values.
enum class Product { kForward, kBackward, kBf16 };

#ifdef __AVX512BF16__
using Pairs = std::uint32_t __attribute__((vector_size(4 * kLanes)));

template <typename Bits>
HUCC_INLINE Bits RoundedPair(Bits first, Bits second) {
  return (first + 0x8000) >> 16 | ((second + 0x8000) & 0xffff0000);
}

void PackWeightBf16(const DenseLayer& layer, std::uint32_t* pairs) {
  const size_t inputs = layer.inputs;
  for (size_t o = 0; o < layer.outputs; ++o) {
    const auto bits = [row = layer.weight + o * inputs](size_t i) {
      return __builtin_bit_cast(std::uint32_t, row[i]);
    };
    for (size_t i = 0; i + 1 < inputs; i += 2) *pairs++ = RoundedPair(bits(i), bits(i + 1));
    if (inputs % 2) *pairs++ = RoundedPair(bits(inputs - 1), 0u);
  }
}

const float* PackInputBf16(const DenseLayer layer, const float* x) {
  auto* const pairs = reinterpret_cast<float*>(layer.bf16_input);
  for (size_t i = 0; i < layer.inputs; i += 2, x += 2 * kBlockRows) {
    for (size_t row = 0; row < kBlockRows; row += kLanes) {
      const Floats second = i + 1 < layer.inputs ? Load(x + kBlockRows + row) : Floats{};
      Store(pairs + i / 2 * kBlockRows + row,
            (Floats)RoundedPair((Pairs)Load(x + row), (Pairs)second));
    }
  }
  return pairs;
}
#endif

template <Product kProduct>
HUCC_INLINE Floats MultiplyAdd(const DenseLayer& layer, size_t at, Floats x, Floats sum) {
#ifdef __AVX512BF16__
  if constexpr (kProduct == Product::kBf16) {
    return _mm512_dpbf16_ps(sum, (__m512bh)(layer.bf16_weight[at] + Pairs{}), (__m512bh)x);
  }
#endif
  return sum + layer.weight[at] * x;
}

template <Activation kActivation, Product kProduct, size_t kOutputs, size_t kVectors>
HUCC_INLINE void Tile(const DenseLayer& layer, size_t first, const float* x, float* y) {
  constexpr bool kBackward = kProduct == Product::kBackward;
  const size_t row = kProduct == Product::kBf16 ? (layer.inputs + 1) / 2 : layer.inputs;
  const size_t inputs = kBackward ? layer.outputs : row;
  const size_t output_step = kBackward ? 1 : row, input_step = kBackward ? row : 1;
  Floats sums[kOutputs][kVectors];
#pragma GCC unroll 16
  for (size_t t = 0; t < kOutputs * kVectors; ++t) {
    sums[t / kVectors][t % kVectors] = Splat(kBackward ? 0 : layer.bias[first + t / kVectors]);
  }
  for (size_t i = 0; i < inputs; ++i) {
#pragma GCC unroll 16
    for (size_t t = 0; t < kOutputs * kVectors; ++t) {
      const size_t o = t / kVectors, v = t % kVectors;
      sums[o][v] = MultiplyAdd<kProduct>(layer, (first + o) * output_step + i * input_step,
                                         Load(x + i * kBlockRows + v * kLanes), sums[o][v]);
    }
  }
#pragma GCC unroll 16
  for (size_t t = 0; t < kOutputs * kVectors; ++t) {
    const size_t o = t / kVectors, v = t % kVectors;
    const size_t at = (first + o) * kBlockRows + v * kLanes;
    Store(y + at, kBackward ? ThroughActivation<kActivation>(sums[o][v], layer.bias + at)
                            : Activate<kActivation>(sums[o][v]));
  }
}

template <Activation kActivation, Product kProduct, size_t kVectors = kTileVectors>
void Block(const DenseLayer layer, const float* x, float* y, size_t rows) {
  if constexpr (kVectors > 1) {
    if (rows <= (kVectors - 1) * kLanes)
      return Block<kActivation, kProduct, kVectors - 1>(layer, x, y, rows);
  }
  const size_t outputs = kProduct == Product::kBackward ? layer.inputs : layer.outputs;
  size_t first = 0;
  for (; first + kTileOutputs <= outputs; first += kTileOutputs) {
    Tile<kActivation, kProduct, kTileOutputs, kVectors>(layer, first, x, y);
  }
  const size_t left = outputs - first;
  if (left == 3) Tile<kActivation, kProduct, 3, kVectors>(layer, first, x, y);
  if (left == 2) Tile<kActivation, kProduct, 2, kVectors>(layer, first, x, y);
  if (left == 1) Tile<kActivation, kProduct, 1, kVectors>(layer, first, x, y);
}

template <Activation kActivation>
void Multiply(const DenseLayer& layer, const float* x, float* y, size_t rows) {
#ifdef __AVX512BF16__
  if (layer.bf16_weight) {
    return Block<kActivation, Product::kBf16>(layer, PackInputBf16(layer, x), y, rows);
  }
#endif
  Block<kActivation, Product::kForward>(layer, x, y, rows);
}

// Applies the layer's LayerNorm, if it has one, and then the activation, in place.
template <Activation kActivation>
void NormalizeAndActivate(const DenseLayer layer, float* y, size_t rows) {
  constexpr float kEpsilon = 1e-5f;  // torch's default
  const float inverse_width = 1.f / static_cast<float>(layer.outputs);
  Floats means[kTileVectors] = {}, scales[kTileVectors] = {};
  const auto for_each = [&](auto visit) __attribute__((always_inline)) {
    for (size_t o = 0; o < layer.outputs; ++o) {
#pragma GCC unroll 4
      for (size_t v = 0; v < kTileVectors; ++v) {
        if (v * kLanes < rows) visit(o, v, y + o * kBlockRows + v * kLanes);
      }
    }
  };
  if (!layer.norm_weight) {
    return for_each([](size_t, size_t, float* at) { Store(at, Activate<kActivation>(Load(at))); });
  }
  for_each([&](size_t, size_t v, float* at) { means[v] += inverse_width * Load(at); });
  for_each([&](size_t, size_t v, float* at) {
    scales[v] += (Load(at) - means[v]) * (Load(at) - means[v]);
  });
  for (Floats& scale : scales) {
    scale = inverse_width * scale + kEpsilon;
    for (size_t lane = 0; lane < kLanes; ++lane) scale[lane] = __builtin_sqrtf(scale[lane]);
    scale = 1.f / scale;
  }
  for_each([&](size_t o, size_t v, float* at) __attribute__((always_inline)) {
    const Floats normal = (Load(at) - means[v]) * scales[v];
    Store(at, Activate<kActivation>(normal * layer.norm_weight[o] + layer.norm_bias[o]));
  });
}

template <Activation kActivation>
void Forward(const DenseLayer& layer, const float* x, float* y, size_t rows) {
  if constexpr (kActivation != Activation::kGelu) {
    if (!layer.norm_weight) return Multiply<kActivation>(layer, x, y, rows);
  }
  Multiply<Activation::kNone>(layer, x, y, rows);
  NormalizeAndActivate<kActivation>(layer, y, rows);
}

void Dense(const DenseLayer& layer, const float* x, float* y, size_t rows) {
  switch (layer.activation) {
    case Activation::kNone:
      return Forward<Activation::kNone>(layer, x, y, rows);
    case Activation::kRelu:
      return Forward<Activation::kRelu>(layer, x, y, rows);
    case Activation::kTanh:
      return Forward<Activation::kTanh>(layer, x, y, rows);
    case Activation::kGelu:
      return Forward<Activation::kGelu>(layer, x, y, rows);
  }
}

void DenseBackward(const DenseLayer& layer, Activation activation, size_t activated, const float* x,
                   const float* dy, float* dx, size_t rows) {
  DenseLayer backward = layer;
  backward.bias = x;
  if (activated == layer.inputs && activation == Activation::kRelu) {
    return Block<Activation::kRelu, Product::kBackward>(backward, dy, dx, rows);
  }
  if (activated == layer.inputs && activation == Activation::kTanh) {
    return Block<Activation::kTanh, Product::kBackward>(backward, dy, dx, rows);
  }
  Block<Activation::kNone, Product::kBackward>(backward, dy, dx, rows);
  for (size_t i = 0; activation != Activation::kNone && i < activated * kBlockRows; i += kLanes) {
    Store(dx + i, activation == Activation::kTanh
                      ? ThroughActivation<Activation::kTanh>(Load(dx + i), x + i)
                      : ThroughActivation<Activation::kRelu>(Load(dx + i), x + i));
  }
}

using Float4 = float __attribute__((vector_size(16)));

// Returns the sum of the lanes of each of four vectors.
HUCC_INLINE Float4 HorizontalSums(const Floats (&vectors)[4]) {
  Float4 folded[4] = {};
#pragma GCC unroll 4
  for (size_t v = 0; v < 4; ++v) {
    Float4 parts[kLanes / 4];
    __builtin_memcpy(parts, &vectors[v], sizeof parts);
    folded[v] = parts[0];
    for (size_t part = 1; part < kLanes / 4; ++part) folded[v] += parts[part];
  }
  const auto pairs = [](Float4 a, Float4 b) {
    return Float4{a[0], a[2], b[0], b[2]} + Float4{a[1], a[3], b[1], b[3]};
  };
  return pairs(pairs(folded[0], folded[1]), pairs(folded[2], folded[3]));
}

// Calls visit(offset) for each vector of rows.
template <typename Visit>
HUCC_INLINE void ForEachVector(size_t stride, size_t rows, Visit visit) {
  size_t block = 0;
  for (; rows >= kBlockRows; rows -= kBlockRows, block += stride) {
#pragma GCC unroll 1
    for (size_t row = 0; row < kBlockRows; row += kLanes) visit(block + row);
  }
  for (size_t row = 0; row < rows; row += kLanes) visit(block + row);
}

// Accumulates the gradients of kOutputs x kInputs weights. Each is a dot product over the rows.
template <size_t kOutputs, size_t kInputs>
HUCC_INLINE void GradientTile(const float* x, const float* dy, size_t stride, size_t rows,
                              float* weight, size_t inputs) {
  Floats sums[kOutputs][4] = {};
  ForEachVector(stride, rows, [&](size_t at) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (size_t t = 0; t < kOutputs * kInputs; ++t) {
      const size_t i = t / kOutputs, o = t % kOutputs;
      sums[o][i] += Load(dy + at + o * kBlockRows) * Load(x + at + i * kBlockRows);
    }
  });
#pragma GCC unroll 4
  for (size_t o = 0; o < kOutputs; ++o) {
    const Float4 totals = HorizontalSums(sums[o]);
    for (size_t i = 0; i < kInputs; ++i) weight[o * inputs + i] += totals[i];
  }
}

template <size_t kOutputs>
void GradientRows(const float* x, const float* dy, size_t stride, size_t rows, float* weight,
                  size_t inputs, size_t count) {
  size_t i = 0;
  for (; i + 4 <= count; i += 4) {
    GradientTile<kOutputs, 4>(x + i * kBlockRows, dy, stride, rows, weight + i, inputs);
  }
  for (; i < count; ++i) {
    GradientTile<kOutputs, 1>(x + i * kBlockRows, dy, stride, rows, weight + i, inputs);
  }
}

void DenseGradients(const DenseLayer& layer, const float* x, const float* dy, size_t stride,
                    size_t rows, float* weight, float* bias) {
  // This many inputs stay in the L1 cache during the loop over all outputs.
  constexpr size_t kCachedInputs = 16;
  const size_t inputs = layer.inputs;
  for (size_t i = 0; i < inputs; i += kCachedInputs) {
    const size_t count = inputs - i < kCachedInputs ? inputs - i : kCachedInputs;
    for (size_t o = 0; o < layer.outputs;) {
      const bool whole = o + kTileVectors <= layer.outputs;
      (whole ? GradientRows<kTileVectors>
             : GradientRows<1>)(x + i * kBlockRows, dy + o * kBlockRows, stride, rows,
                                weight + o * inputs + i, inputs, count);
      o += whole ? kTileVectors : 1;
    }
  }
  for (size_t o = 0; o < layer.outputs; ++o) {
    Floats sums[4] = {};
    ForEachVector(stride, rows, [&](size_t at) { sums[0] += Load(dy + at + o * kBlockRows); });
    bias[o] += HorizontalSums(sums)[0];
  }
}

void Lstm(const float* from_input, const float* from_hidden, size_t width, float* hidden,
          float* cell) {
  const size_t count = width * kBlockRows;
  for (size_t i = 0; i < count; i += kLanes) {
    const auto gate = [&](size_t g) {
      return Load(from_input + g * count + i) + Load(from_hidden + g * count + i);
    };
    const auto sigmoid = [](Floats x) { return 1.f / (1.f + Exp2(-1.44269504f * x)); };
    const Floats new_cell =
        sigmoid(gate(1)) * Load(cell + i) + sigmoid(gate(0)) * Activate<Activation::kTanh>(gate(2));
    Store(cell + i, new_cell);
    Store(hidden + i, sigmoid(gate(3)) * Activate<Activation::kTanh>(new_cell));
  }
}

void SampleSquashedGaussian(float* means, float* log_stds, float* noise, size_t count) {
  constexpr float kOffset = -2.30523289f;  // -log(2 pi) / 2 - log 4
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats log_std = Load(log_stds + i), normal = Load(noise + i);
    const Floats scaled_noise = Exp2(1.44269504f * log_std) * normal;
    const Floats raw = Load(means + i) + scaled_noise, magnitude = raw < 0.f ? -raw : raw;
    // -log(1 - tanh(x)^2) = 2|x| + 2 log(1 + e^-2|x|) - log 4
    const Floats log_det_correction =
        2.f * magnitude + 1.38629436f * Log2(1.f + Exp2(-2.88539008f * magnitude));
    Store(means + i, Activate<Activation::kTanh>(raw));
    Store(log_stds + i, kOffset - 0.5f * normal * normal - log_std + log_det_correction);
    Store(noise + i, scaled_noise);
  }
}

void Power(const float* x, float exponent, float* y, size_t count) {
  const Floats at_zero = Splat(exponent == 0 ? 1.f : 0.f);
  const auto raise = [&](Floats base) {
    return base > 0.f ? Exp2(exponent * Log2(base)) : at_zero;
  };
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, raise(Load(x + i)));
  if (i == count) return;
  Floats tail{};
  __builtin_memcpy(&tail, x + i, (count - i) * sizeof(float));
  tail = raise(tail);
  __builtin_memcpy(y + i, &tail, (count - i) * sizeof(float));
}

constexpr Kernels MakeKernels(const char* name, decltype(Kernels::pack_bf16) pack_bf16 = nullptr) {
  return {name,  kBlockRows, Dense, DenseBackward, DenseGradients, Lstm, SampleSquashedGaussian,
          Power, pack_bf16};
}

}  // namespace

#define HUCC_DEFINE_KERNELS_NAMED(isa) extern const Kernels kKernels_##isa = MakeKernels(#isa)
#define HUCC_DEFINE_KERNELS(isa) HUCC_DEFINE_KERNELS_NAMED(isa)
HUCC_DEFINE_KERNELS(HUCC_ISA);
#ifdef __AVX512BF16__
extern const Kernels kKernels_bfloat16 = MakeKernels("avx512 in bfloat16", PackWeightBf16);
#endif

}  // namespace hucc
