// Works out where each finding's mask lies and how to draw it, with a block for each.

#include "backends/cuda/pipeline/extras.cuh"
#include "backends/cuda/pipeline/mask_patch.cuh"

namespace besra::cuda {

/// The part of the source outside of which the weighted sum is nowhere positive.
inline PixelRect reach_of_mask(const MaskPiece& piece) {
  __shared__ int left, top, right, bottom;
  const int columns = piece.columns.cells;
  if (threadIdx.x == 0) {
    left = columns;
    top = piece.rows.cells;
    right = bottom = -1;
  }
  __syncthreads();
  for (int cell = threadIdx.x; cell < piece.rows.cells * columns; cell += kResultThreads) {
    const int row = cell / columns;
    const int column = cell % columns;
    if (!(cell_of(piece, row, column) > 0)) continue;
    atomicMin(&left, column);
    atomicMax(&right, column);
    atomicMin(&top, row);
    atomicMax(&bottom, row);
  }
  __syncthreads();
  return pixels_near_cells(piece.columns, piece.rows, left, top, right, bottom);
}

inline bool has_any_pixel(const MaskPiece& piece) {
  const int columns = patches_along(piece.rect.width);
  const int count = patches_of(piece.rect);
  for (int first = 0; first < count; first += kResultThreads / 32) {
    // The middle is the likeliest place.
    const int number = first + threadIdx.x / 32;
    const int patch = (number + count / 2) % count;
    const bool has_pixel =
        number < count && draw_patch(piece, piece.rect.left + patch % columns * kPatchSide,
                                     piece.rect.top + patch / columns * kPatchSide) != 0;
    if (__syncthreads_or(has_pixel)) return true;
  }
  return false;
}

inline void place_own_map(MaskPiece& piece, const MapLayout& maps, const Outline& box,
                          const ImageParameters& image) {
  const Outline area = image.to_source.unclipped(
      maps.covers_input
          ? PixelRect{0, 0, image.input_columns.length, image.input_rows.length}.outline()
          : box);
  piece.pasted_columns = PastedAxis::over(area.x1, area.x2, maps.columns,
                                          image.input_columns.source, maps.in_whole_pixels);
  piece.pasted_rows =
      PastedAxis::over(area.y1, area.y2, maps.rows, image.input_rows.source, maps.in_whole_pixels);
  piece.rect = pixels_under(piece.pasted_columns, piece.pasted_rows);
}

extern "C" __global__ void __launch_bounds__(kResultThreads)
    measure_masks(const __grid_constant__ ExtrasArguments arguments) {
  await_inputs();
  release_dependents();
  const ImageFindings findings(arguments);
  const FindingTable& table = arguments.table;
  const MapLayout& maps = arguments.maps;
  const Field& field = maps.prototypes;
  const float* prototypes = nullptr;
  if (field.exists()) {
    prototypes = field.offset + (table.prototypes != nullptr
                                     ? table.prototypes + blockIdx.y * table.prototype_floats
                                     : findings.output(field.output));
  }
  for (int i = blockIdx.x; i < findings.count(); i += gridDim.x) {
    Finding& finding = findings[i];
    MaskPiece& piece = table.pieces[findings.place_of(i)];
    float* values = table.mask_values + findings.place_of(i) * table.mask_channels;
    const auto reader = findings.reader_of(finding.candidate);
    for (int j = threadIdx.x; j < table.mask_channels; j += kResultThreads)
      values[j] = reader.mask_value(j);
    if (threadIdx.x == 0) {
      piece = {.values = values,
               .prototypes = prototypes,
               .channels = table.mask_channels,
               .cell_stride = field.cell_stride,
               .channel_stride = field.channel_stride,
               .columns = {maps.columns, findings.image().input_columns},
               .rows = {maps.rows, findings.image().input_rows},
               .rect = pixels_in(finding.box),
               .next = -1};
      if (!field.exists()) place_own_map(piece, maps, finding.candidate.outline, findings.image());
    }
    __syncthreads();
    if (field.exists() && maps.covers_input) {
      const PixelRect rect = reach_of_mask(piece);
      if (threadIdx.x == 0) piece.rect = rect;
      __syncthreads();
    }
    const bool is_dropped = arguments.drops_empty_masks && !has_any_pixel(piece);
    if (threadIdx.x != 0) continue;
    finding.mask = piece.rect;
    finding.is_dropped = is_dropped;
  }
}

}  // namespace besra::cuda
