#pragma once

// The pixels of a mask, as make_mask() and paste_mask() give them on the host.

#include "backends/cuda/kernels/values.cuh"
#include "backends/cuda/pipeline/findings.cuh"

namespace besra::cuda {

/// The value that pixels interpolate. An own map's cells count its border.
static __noinline__ float cell_of(const MaskPiece& piece, int row, int column) {
  const int columns = piece.columns.cells;
  if (piece.prototypes == nullptr) {
    const bool is_inside = row > 0 && row <= piece.rows.cells && column > 0 && column <= columns;
    return is_inside ? piece.values[(row - 1) * columns + column - 1] : 0;
  }
  if (row >= piece.rows.cells || column >= columns) return 0;
  const float* values = piece.prototypes + (row * columns + column) * piece.cell_stride;
  const float* weights = piece.values;
  const int channels = piece.channels;
  constexpr int kLanes = DotProduct::kLanes;
  if (piece.channel_stride != 1 || channels % kLanes != 0 ||
      (reinterpret_cast<u64>(values) | reinterpret_cast<u64>(weights)) % 16 != 0) {
    return weighted_sum(values, piece.channel_stride, weights, channels);
  }
  // The same sum, with four values in each load.
  DotProduct sum;
#pragma unroll 2
  for (int done = 0; done < channels; done += kLanes) {
    sum.add_lanes(load<float, kLanes, 4, 1>(values + done).lanes,
                  load<float, kLanes, 4, 1>(weights + done).lanes);
  }
  return sum.total();
}

/// A warp draws the patch that starts at `left` and `top` in the image. Each lane gets one row.
__forceinline__ u32 draw_patch(const MaskPiece& piece, int left, int top) {
  // Enough for two pixels to a cell. Under that, each pixel works out its own cells.
  constexpr int kMostCells = 20 * 20;
  __shared__ float of_warps[kResultThreads / 32][kMostCells];
  float* cells = of_warps[threadIdx.x / 32];

  const int lane = threadIdx.x % 32;
  left -= piece.left;
  top -= piece.top;
  const PixelRect rect = piece.rect;
  const PixelRect part =
      rect_between(max(left, rect.left), max(top, rect.top), min(left + kPatchSide, rect.right()),
                   min(top + kPatchSide, rect.bottom()));
  if (part.width == 0) return 0;
  const int x = clamped(left + lane, part.left, part.right() - 1);
  const int y = clamped(top + lane, part.top, part.bottom() - 1);
  const bool is_pasted = piece.prototypes == nullptr;
  const MaskTap column = is_pasted ? piece.pasted_columns.tap(x) : piece.columns.tap(x);
  const MaskTap own_row = is_pasted ? piece.pasted_rows.tap(y) : piece.rows.tap(y);
  const float threshold = is_pasted ? 0.5F : 0;

  const int first_column = __shfl_sync(kWholeWarp, column.before, 0);
  const int first_row = __shfl_sync(kWholeWarp, own_row.before, 0);
  const int columns = __shfl_sync(kWholeWarp, column.before, 31) + 2 - first_column;
  const int count = columns * (__shfl_sync(kWholeWarp, own_row.before, 31) + 2 - first_row);
  const bool shares_cells = count <= kMostCells;
  if (shares_cells) {
    bool any_passes = false;
    __syncwarp();
    for (int i = lane; i < count; i += 32) {
      cells[i] = cell_of(piece, first_row + i / columns, first_column + i % columns);
      any_passes |= cells[i] > threshold;
    }
    __syncwarp();
    if (!__any_sync(kWholeWarp, any_passes)) return 0;
  }
  const auto widened = [&](int row) {
    if (!shares_cells) {
      return column.blend(cell_of(piece, row, column.before),
                          cell_of(piece, row, column.before + 1));
    }
    const float* pair = cells + (row - first_row) * columns + column.before - first_column;
    return column.blend(pair[0], pair[1]);
  };

  u32 bits = 0;
  int row_above = -2;
  float above = 0;
  float below = 0;
  for (int row = part.top - top; row < part.bottom() - top; ++row) {
    const MaskTap tap{__shfl_sync(kWholeWarp, own_row.before, row),
                      __shfl_sync(kWholeWarp, own_row.share, row)};
    if (tap.before != row_above) {
      above = tap.before == row_above + 1 ? below : widened(tap.before);
      below = widened(tap.before + 1);
      row_above = tap.before;
    }
    const u32 of_row =
        __ballot_sync(kWholeWarp, x == left + lane && tap.blend(above, below) > threshold);
    if (lane == row) bits = of_row;
  }
  return bits;
}

}  // namespace besra::cuda
