#pragma once

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "image/codecs.hpp"

namespace besra::test {

inline std::vector<std::uint8_t> noisy_jpeg() {
  Image image(192, 128);
  std::minstd_rand engine(1);
  for (std::uint8_t& level : image.pixels()) level = 96 + engine() % 64;
  return encode_jpeg(image);
}

/// Seeded copies that keep their headers and end marker: with the scan cut short, with a part of it
/// missing or zeroed, with a marker in it, or with one bit flipped.
inline std::vector<std::vector<std::uint8_t>> with_damaged_scans(
    const std::vector<std::uint8_t>& sound) {
  constexpr int kHeaderBytes = 1000;
  constexpr int kGap = 500;
  std::minstd_rand engine(2);
  std::vector<std::vector<std::uint8_t>> files;
  for (int i = 0; i < 60; ++i) {
    std::vector<std::uint8_t>& file = files.emplace_back(sound);
    const auto at =
        file.begin() + kHeaderBytes + engine() % (file.size() - kHeaderBytes - 2 * kGap);
    if (i % 5 == 0) file.erase(at, file.end() - 2);
    if (i % 5 == 1) file.erase(at, at + kGap);
    if (i % 5 == 2) std::fill_n(at, kGap, 0);
    if (i % 5 == 3) std::ranges::copy(std::array<std::uint8_t, 2>{0xff, 0xd3}, at);
    if (i % 5 == 4) *at ^= 0x10;
  }
  return files;
}

}  // namespace besra::test
