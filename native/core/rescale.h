// The value rescaling h(x) of Pohlen et al. (2018), which compresses large returns, and its
// inverse. hucc/agents/rescaling.py has the same functions for the learner.
#pragma once

#include <cmath>

namespace hucc {

constexpr double kRescaleEpsilon = 1e-3;

inline double Rescale(double x) {
  return std::copysign(std::sqrt(std::abs(x) + 1) - 1, x) + kRescaleEpsilon * x;
}

inline double InverseRescale(double x) {
  const double root =
      (std::sqrt(1 + 4 * kRescaleEpsilon * (std::abs(x) + 1 + kRescaleEpsilon)) - 1) /
      (2 * kRescaleEpsilon);
  return std::copysign(root * root - 1, x);
}

}  // namespace hucc
