#pragma once

#include "besra/image.hpp"
#include "support/files.hpp"

namespace besra::test {

/// Writes a 96x64 Darknet model with labels, and returns its cfg. It reports each 32x32 cell that
/// holds red as class 0, "red", and each that holds green as class 1, "green". Brighter scores
/// more.
fs::path write_cell_detector(const TempFolder& folder, const fs::path& stem = "cells");

/// Paints the middle of one of a picture's 3x2 cells.
inline void paint_cell(Image& image, int column, int row, int channel, std::uint8_t level = 255) {
  const int width = image.width() / 3;
  const int height = image.height() / 2;
  for (int y = row * height + height / 4; y < (row + 1) * height - height / 4; ++y) {
    for (int x = column * width + width / 4; x < (column + 1) * width - width / 4; ++x) {
      image.pixels()[3 * (y * image.width() + x) + channel] = level;
    }
  }
}

}  // namespace besra::test
