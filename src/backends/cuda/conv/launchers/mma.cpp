#include "backends/cuda/conv/launchers/mma.hpp"

namespace besra::cuda::conv {
namespace {

/// A window of one tap needs only the pixels that the stride lands on.
PatchAxis patch_axis(const Axis& axis) {
  if (axis.taps == 1) return {.step = axis.stride, .stride = 1, .taps = 1, .dilation = 1};
  return {.step = 1, .stride = axis.stride, .taps = axis.taps, .dilation = axis.dilation};
}

/// With an even stride the pairs lie side by side. With an odd one, a pair starts at each pixel.
PatchAxis paired_axis(const Axis& axis) {
  const int step = axis.stride % 2 == 0 ? 2 : 1;
  return {step, axis.stride / step, (axis.taps + 1) / 2, 2 / step};
}

/// Pads a row so that the eight pixels of an ldmatrix stay in different banks when they run from
/// one row of the tile into the next.
int64_t padded_row_units(int64_t units, int64_t tile_row_units, int row_stride) {
  for (int padding = 0; padding < 8; ++padding) {
    if ((units + padding) * row_stride % 8 == tile_row_units % 8) return units + padding;
  }
  return units;
}

/// Arranges the threads into the box that covers the patch in the fewest passes.
void arrange_loads(MmaPlan& plan, int threads, int pieces) {
  plan.load_pieces = static_cast<int>(ceil_div(pieces, ceil_div(pieces, threads)));
  const int pixels = threads / plan.load_pieces;
  plan.load_passes = std::numeric_limits<int64_t>::max();
  for (int rows = 1; rows <= std::min<int64_t>(pixels, plan.patch_rows); ++rows) {
    const int columns = static_cast<int>(std::min<int64_t>(pixels / rows, plan.patch_columns));
    const int64_t passes = ceil_div(pieces, plan.load_pieces) * ceil_div(plan.patch_rows, rows) *
                           ceil_div(plan.patch_columns, columns);
    if (passes >= plan.load_passes) continue;
    plan.load_passes = passes;
    plan.load_rows = rows;
    plan.load_columns = columns;
  }
}

/// Appends the B fragments of one slice of a chunk, in the order of read_weights().
void pack_slice(std::vector<std::uint16_t>& packed, const Geometry& layer, const Mma& mma,
                const MmaPlan& plan, const Weights& weights, int group, int first_filter,
                int first_unit) {
  const int column_taps = plan.units.columns.taps;
  const auto weight = [&](int filter, int unit, int element) -> std::uint16_t {
    const int tap = unit / mma.slice_units;
    if (!plan.units.paired) {
      return weights.bits_at(group, filter,
                             (first_unit + unit % mma.slice_units) * 16 + 2 * element, tap);
    }
    const int x = tap % column_taps * 2 + element / 4;
    if (x >= layer.x.taps) return 0;
    return weights.bits_at(group, filter, element % 4 * 2, tap / column_taps * layer.x.taps + x);
  };
  const int warp_filters = 8 * mma.fragments_n;
  std::vector<int> filters(mma.tile_filters());
  for (int column = 0; column < std::ssize(filters); ++column) {
    filters[column] = first_filter + column / warp_filters * warp_filters +
                      filter_of_column(column % warp_filters, mma.fragments_n, plan.run_fragments);
  }
  const int together = mma.fragments_n % 2 == 0 ? 2 : 1;
  for (int step = 0; step < plan.depth_steps; ++step) {
    for (int first = 0; first < mma.warps_n * mma.fragments_n; first += together) {
      for (int lane = 0; lane < 32; ++lane) {
        for (int index = 0; index < 4 * together; ++index) {
          packed.push_back(weight(filters[(first + index / 4) * 8 + lane / 4],
                                  2 * step + index / 2 % 2, lane % 4 * 2 + index % 2));
        }
      }
    }
  }
}

std::vector<std::byte> pack(const Geometry& layer, const ConvTactic& tactic,
                            const Weights& weights) {
  const auto mma = parameters_of<Mma>(tactic);
  const MmaPlan plan(layer, mma);
  std::vector<std::uint16_t> packed;
  packed.reserve(plan.block_columns * plan.chunks * plan.chunk_weight_bytes / 2);
  for (int group = 0; group < layer.groups; ++group) {
    for (int first = 0; first < layer.filters; first += mma.tile_filters()) {
      for (int slice = 0; slice < mma.slices() * plan.chunks; ++slice) {
        pack_slice(packed, layer, mma, plan, weights, group, first, slice * mma.slice_units);
      }
    }
  }
  return after_bias(layer, weights, mma.tile_filters(), std::as_bytes(std::span(packed)));
}

std::vector<int> packing(const Geometry& layer, const ConvTactic& tactic) {
  const auto mma = parameters_of<Mma>(tactic);
  const MmaPlan plan(layer, mma);
  return {plan.units.paired, plan.run_fragments, mma.fragments_n,
          mma.warps_n,       mma.slice_units,    mma.slices() * plan.chunks};
}

Launch kernel(const Geometry& layer, const ConvTactic& tactic) {
  const auto mma = parameters_of<Mma>(tactic);
  const MmaPlan plan(layer, mma);
  const Units& units = plan.units;
  Specialization source(layer);
  source.define({{"kTileHeight", mma.tile_height},
                 {"kTileWidth", mma.tile_width},
                 {"kTileFilters", mma.tile_filters()},
                 {"kFragmentsM", mma.fragments_m},
                 {"kFragmentsN", mma.fragments_n},
                 {"kRunFragments", plan.run_fragments},
                 {"kWarpsM", mma.warps_m},
                 {"kWarpsN", mma.warps_n},
                 {"kWarpsK", mma.warps_k},
                 {"kRanks", mma.ranks},
                 {"kSliceUnits", mma.slice_units},
                 {"kChunks", plan.chunks},
                 {"kStages", mma.stages},
                 {"kPatchStages", plan.patch_stages},
                 {"kPartSteps", mma.part_steps},
                 {"kKeepsWeights", mma.keeps_weights},
                 {"kFetchesEarly", plan.fetches_early},
                 {"kStackedRows", mma.stacks_images != 0 ? stacked_rows(layer.y) : 0},
                 {"kWorkers", mma.workers},
                 {"kBlocksPerMultiprocessor", mma.blocks_per_multiprocessor},
                 {"kPaired", units.paired},
                 {"kPieceBytes", units.piece_bytes},
                 {"kRowStep", units.rows.step},
                 {"kRowStride", units.rows.stride},
                 {"kRowTaps", units.rows.taps},
                 {"kRowDilation", units.rows.dilation},
                 {"kColumnStep", units.columns.step},
                 {"kColumnStride", units.columns.stride},
                 {"kColumnTaps", units.columns.taps},
                 {"kColumnDilation", units.columns.dilation},
                 {"kPatchRows", plan.patch_rows},
                 {"kPatchColumns", plan.patch_columns},
                 {"kPhaseColumns", plan.phase_columns},
                 {"kPixelBytes", plan.pixel_bytes},
                 {"kRowBytes", plan.row_bytes},
                 {"kPatchBytes", plan.patch_bytes},
                 {"kLoadPieces", plan.load_pieces},
                 {"kLoadColumns", plan.load_columns},
                 {"kLoadRows", plan.load_rows},
                 {"kPartialStride", plan.partial_stride},
                 {"kWeightsOffset", plan.weights_offset},
                 {"kPartialsOffset", plan.partials_offset},
                 {"kBiasBytes", bias_bytes(layer, mma.tile_filters())}});
  return {.kernel = source.finish(mma.is_wide() ? "wide" : "mma"),
          .grid = {plan.block_columns, mma.workers},
          .block = {32 * mma.warps()},
          .cluster = {mma.ranks},
          .shared_bytes = static_cast<int>(plan.shared_bytes)};
}

}  // namespace

Units::Units(const Geometry& layer)
    : paired(!layer.is_quantized() && layer.channels <= 4 && layer.input.alignment >= 4 &&
             layer.x.taps > 1 && layer.x.dilation == 1),
      in_pixel(static_cast<int>(ceil_div(layer.depth_bytes(), 16))),
      piece_bytes(paired ? 8 : layer.input.bytes * layer.input.alignment),
      rows(patch_axis(layer.y)),
      columns(paired ? paired_axis(layer.x) : patch_axis(layer.x)) {}

int stacked_rows(const Axis& rows) {
  const int64_t needed =
      std::max<int64_t>(rows.input + rows.pad, rows.span(rows.output) - rows.pad);
  return static_cast<int>(std::max<int64_t>(rows.output, ceil_div(needed, rows.stride)));
}

int64_t tiled_rows(const Geometry& layer, const Mma& mma) {
  return int64_t{mma.stacks_images} * (layer.batch - 1) * stacked_rows(layer.y) + layer.y.output;
}

MmaPlan::MmaPlan(const Geometry& layer, const Mma& mma) : units(layer) {
  tiles = (mma.stacks_images != 0 ? 1 : layer.batch) *
          ceil_div(tiled_rows(layer, mma), mma.tile_height) *
          ceil_div(layer.x.output, mma.tile_width);
  block_columns = mma.ranks * ceil_div(layer.filters, mma.tile_filters()) * layer.groups;
  chunks = static_cast<int>(ceil_div(units.in_pixel, mma.slices() * mma.slice_units));
  depth_steps =
      static_cast<int>(ceil_div(units.rows.taps * units.columns.taps * mma.slice_units, 2));
  // Partial sums take four bytes each, whatever the output.
  run_fragments = mma.slices() > 1 ? 2 : conv::run_fragments(layer, 8 * mma.fragments_n);

  const int chunk_units = mma.warps_k * mma.slice_units;
  const int pixel_units = chunk_units | 1;  // Odd, so that eight pixels lie in different banks.
  patch_rows = units.rows.extent(mma.tile_height);
  patch_columns = units.columns.extent(mma.tile_width);
  phase_columns = ceil_div(patch_columns, units.columns.stride);
  pixel_bytes = 16 * pixel_units;
  const int64_t row_units = phase_columns * units.columns.stride * pixel_units;
  row_bytes =
      16 * (mma.tile_width % 8 == 0
                ? row_units
                : padded_row_units(row_units, mma.tile_width * pixel_units, units.rows.stride));
  patch_bytes = round_up(patch_rows * row_bytes, 128);
  arrange_loads(*this, 32 * mma.warps(), 16 * chunk_units / units.piece_bytes);

  chunk_weight_bytes = int64_t{256} * depth_steps * mma.fragments_n * mma.warps_n * mma.warps_k;
  partial_stride = mma.tile_filters() + (mma.tile_filters() % 32 == 0 ? 16 : 0);
  parts = mma.is_wide() ? depth_steps / mma.part_steps : 1;
  patch_stages = 1 + static_cast<int>(ceil_div(mma.stages - 1, parts));
  weights_offset = patch_stages * patch_bytes;
  const int weight_stages = mma.is_wide()
                                ? (mma.keeps_weights != 0 ? chunks * parts : mma.stages)
                                : (mma.keeps_weights != 0 ? 0 : std::min(chunks, mma.stages));
  partials_offset = weights_offset + weight_stages * chunk_weight_bytes / parts;
  const int64_t partial_rows = mma.slices() * ceil_div(mma.tile_height * mma.tile_width, mma.ranks);
  shared_bytes = partials_offset + (mma.slices() > 1 ? 4 * partial_rows * partial_stride : 0);

  const int sums = 4 * mma.fragments_m * mma.fragments_n;
  residual_registers = layer.has_residual() ? sums * layer.residual.bytes / (4 * mma.slices()) : 0;
  fetches_early = layer.has_residual() && sums + residual_registers <= 144;
}

int MmaPlan::registers(const Mma& mma, const DeviceInfo& device) const {
  const int sums = 4 * mma.fragments_m * mma.fragments_n;
  if (!mma.is_wide()) {
    const int weights = 2 * mma.fragments_n * (mma.keeps_weights != 0 ? depth_steps : 2);
    return sums + residual_registers + weights + 2 * mma.fragments_n + 8 * mma.fragments_m;
  }
  const int64_t weight_passes =
      mma.keeps_weights != 0 ? 0 : ceil_div(chunk_weight_bytes / parts, 512 * mma.warps());
  const int64_t in_transit =
      device.has_async_copy ? 0 : 4 * (weight_passes + ceil_div(load_passes, parts));
  const int multiplying = 6 * mma.fragments_m + 4 * mma.fragments_n + static_cast<int>(in_transit);
  return sums + (fetches_early ? multiplying + residual_registers
                               : std::max(multiplying, residual_registers + 16));
}

const Family kMmaFamily{"mma", mma_candidates, pack, packing, kernel, address_arguments};
const Family kWideFamily{"wide", wide_candidates, pack, packing, kernel, address_arguments};

}  // namespace besra::cuda::conv
