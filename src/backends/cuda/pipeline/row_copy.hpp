#pragma once

// The CPU's copies of rows into page-locked memory.

#include "backends/cuda/pipeline/footprint.hpp"

namespace besra::cuda {

/// Staged rows start at multiples of this, and the copies may write up to the next one.
constexpr int kStagedRowAlignment = 16;

/// The wanted rows and columns of one plane on the host.
struct PlaneRows {
  ImageView::Plane plane;
  const LineSubset* rows = nullptr;     ///< Null for all.
  const LineSubset* columns = nullptr;  ///< The same.
  int pixel_bytes = 0;                  ///< 3 or 4, with `columns`.
  int count = 0;                        ///< Of the wanted rows.
  int row_bytes = 0;                    ///< Of the wanted columns.

  PlaneRows(const ImageView& view, int index, const Footprint& footprint);

  const std::uint8_t* row(int index) const {
    return plane.data + (rows != nullptr ? rows->lines[index] : index) * plane.pitch;
  }
  std::size_t staged_pitch() const;
  std::size_t staged_bytes() const { return count * staged_pitch(); }
};

/// Writes the wanted rows from `first` to `end` one after another at `to`, for a GPU to read.
void stage_rows(const PlaneRows& from, int first, int end, std::byte* to);

}  // namespace besra::cuda
