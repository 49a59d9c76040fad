#pragma once

namespace besra::cuda {

/// The pixels of a batch's maps of one size that lie within `radius` rows and columns of a cell
/// that passes. Each is numbered (image rows + row) columns + column.
struct PixelList {
  int rows;
  int columns;
  int radius;
  int first_level;  ///< The levels of that size are among those from here...
  int end_level;    ///< ...to before here.
  unsigned* pixels;
  unsigned count;
  /// While the list is made: the images that have added theirs, times 2^32, plus their pixels.
  unsigned long long progress;

  /// For a row of the map that has a bit for each pixel.
  constexpr int row_words() const { return (columns + 31) / 32; }
};

constexpr int kListThreads = 512;

}  // namespace besra::cuda
