#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace besra::cpu {

/// A number that is lower the better an element is, and of equal ones for the earlier.
inline std::uint64_t sort_key(float value, std::int64_t index, bool largest) {
  // NaN counts as the largest, and the two zeros as equal.
  const auto bits = std::bit_cast<std::uint32_t>(std::isnan(value) ? NAN : value == 0 ? 0 : value);
  const std::uint32_t rising = bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
  return std::uint64_t{largest ? ~rising : rising} << 32 | static_cast<std::uint64_t>(index);
}

inline std::int64_t index_in(std::uint64_t key) {
  return static_cast<std::int64_t>(key & 0xffffffff);
}

}  // namespace besra::cpu
