#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

namespace hucc {

// The xoshiro256++ random number generator (Blackman and Vigna, 2019), seeded with SplitMix64.
// Unlike the standard library's distributions, it gives the same numbers on every platform.
// Threads: use from one thread at a time.
class Rng {
 public:
  explicit Rng(std::uint64_t seed = 0) {
    for (std::uint64_t& word : words_) {
      word = seed += 0x9e3779b97f4a7c15;
      word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
      word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
      word ^= word >> 31;
    }
  }

  std::uint64_t Bits() {
    auto& [a, b, c, d] = words_;
    const std::uint64_t result = std::rotl(a + d, 23) + a;
    const std::uint64_t shifted = b << 17;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = std::rotl(d, 45);
    return result;
  }

  // Returns a uniform sample from [0, 1).
  double Uniform() { return static_cast<double>(Bits() >> 11) * 0x1p-53; }
  // Returns a uniform integer in [0, count). `count` must be below 2^32.
  std::uint64_t Below(std::uint64_t count) { return ((Bits() >> 32) * count) >> 32; }

  // Samples index i in [0, count) with probability(i). The probabilities must sum to 1. An index
  // with probability 0 is never returned, even if the sum has a rounding error.
  template <typename Probability>
  std::size_t Categorical(std::size_t count, Probability probability) {
    double left = Uniform();
    std::size_t chosen = 0;
    for (std::size_t index = 0; index < count && left >= 0; ++index) {
      const double p = probability(index);
      if (p > 0) chosen = index;
      left -= p;
    }
    return chosen;
  }

  // Samples the standard normal distribution with the Box-Muller transform.
  double Normal() {
    const double radius = std::sqrt(-2 * std::log(1 - Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }

  // Samples the gamma distribution with this shape and scale 1, by Marsaglia and Tsang's method.
  double Gamma(double shape) {
    if (shape < 1) {
      const double factor = std::pow(Uniform(), 1 / shape);
      return factor * Gamma(shape + 1);
    }
    const double d = shape - 1.0 / 3;
    while (true) {
      const double x = Normal(), root = 1 + x / std::sqrt(9 * d), v = root * root * root;
      if (v > 0 && std::log(Uniform()) < x * x / 2 + d * (1 - v + std::log(v))) return d * v;
    }
  }

  // Returns the generator's state, for saving and restoring.
  std::span<std::uint64_t> words() { return words_; }

 private:
  std::array<std::uint64_t, 4> words_;
};

}  // namespace hucc
