#pragma once

#include <bit>
#include <cstdint>

namespace besra {

// Conversions for the 16-bit floats, rounding to nearest even.

inline float half_to_float(std::uint16_t bits) {
  const std::uint32_t sign = std::uint32_t{bits & 0x8000U} << 16;
  const std::uint32_t rest = std::uint32_t{bits & 0x7fffU} << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000U | rest);
  const float magnitude = (bits & 0x7c00) == 0 ? static_cast<float>(bits & 0x3ff) * 0x1p-24F
                                               : std::bit_cast<float>(rest + (112U << 23));
  return sign != 0 ? -magnitude : magnitude;
}

inline std::uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000;
  const std::uint32_t rest = bits & 0x7fffffffU;
  if (rest >= 0x47800000U) return sign | (rest > 0x7f800000U ? 0x7e00 : 0x7c00);
  if (rest < 0x38800000U) {
    // Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding.
    return sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) - 0x3f000000U);
  }
  return sign | ((rest - (112U << 23) + 0xfff + ((rest >> 13) & 1)) >> 13);
}

inline float bfloat_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}
inline std::uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return is_nan ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

}  // namespace besra
