// The curves of high dynamic range, by ITU-R BT.2100, for pictures and for video.
#pragma once

#include <algorithm>
#include <cmath>

namespace besra::hdr {

// Light is in cd/m².
constexpr double kWhite = 203;  ///< Where BT.2408 puts ordinary white.
constexpr double kHlgPeak = 1000;
constexpr double kPqPeak = 10'000;

constexpr double kM1 = 2610.0 / 16384, kM2 = 2523.0 / 32;
constexpr double kC1 = 3424.0 / 4096, kC2 = 2413.0 / 128, kC3 = 2392.0 / 128;

inline double light_of_pq(double code) {
  const double root = std::pow(code, 1 / kM2);
  return kPqPeak * std::pow(std::max(root - kC1, 0.0) / (kC2 - kC3 * root), 1 / kM1);
}

inline double pq_of_light(double light) {
  const double power = std::pow(light / kPqPeak, kM1);
  return std::pow((kC1 + kC2 * power) / (1 + kC3 * power), kM2);
}

/// As a share of the peak.
inline double scene_light_of_hlg(double code) {
  constexpr double kA = 0.17883277, kB = 0.28466892, kC = 0.55991073;
  return code <= 0.5 ? code * code / 3 : (std::exp((code - kC) / kA) + kB) / 12;
}

}  // namespace besra::hdr
