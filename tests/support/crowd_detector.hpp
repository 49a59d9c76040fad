#pragma once

#include <random>

#include "besra/detection.hpp"
#include "besra/image.hpp"
#include "support/files.hpp"

namespace besra::test {

/// Writes a seeded 64x48 Darknet model, and returns its cfg. Its two levels give 120 boxes in three
/// classes, most of which overlap. The keys are added to [net] and to each [yolo].
fs::path write_crowd_detector(const TempFolder& folder, std::string_view net_keys = {},
                              std::string_view head_keys = {}, int channels = 3);

inline Image noise_picture(int width, int height) {
  Image image(width, height);
  std::mt19937 random(7);
  for (std::uint8_t& level : image.pixels()) level = static_cast<std::uint8_t>(random());
  return image;
}

/// Each detection's class, its score times 100, and its box.
inline std::vector<float> numbers_of(const Detections& found) {
  std::vector<float> numbers;
  for (const Detection& d : found) {
    numbers.insert(numbers.end(), {static_cast<float>(d.class_id), 100 * d.score, d.box.x1,
                                   d.box.y1, d.box.x2, d.box.y2});
  }
  return numbers;
}

}  // namespace besra::test
