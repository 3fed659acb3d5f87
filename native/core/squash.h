// h of Pohlen et al. (2018), which keeps large returns small, and its inverse.
#pragma once

#include <cmath>

namespace hucc {

constexpr double kSquashSlope = 1e-3;

inline double Squash(double x) {
  return std::copysign(std::sqrt(std::abs(x) + 1) - 1, x) + kSquashSlope * x;
}

inline double Unsquash(double x) {
  const double root =
      (std::sqrt(1 + 4 * kSquashSlope * (std::abs(x) + 1 + kSquashSlope)) - 1) / (2 * kSquashSlope);
  return std::copysign(root * root - 1, x);
}

}  // namespace hucc
