#include "backends/cuda/conv/tuning/costs.hpp"

namespace besra::cuda::conv {
namespace {

double blocks_on_busiest(int64_t blocks, const DeviceInfo& device) {
  return static_cast<double>(ceil_div(blocks, device.multiprocessors));
}

bool needs_special_functions(const Geometry& layer) {
  const op::Unary::Kind kind = layer.conv.activation.kind;
  return kind == op::Unary::kSigmoid || kind == op::Unary::kSilu || kind == op::Unary::kMish ||
         kind == op::Unary::kGelu || kind == op::Unary::kGeluTanh;
}

double slowdown_of(const Geometry& layer, const Wgmma& wgmma, const WgmmaCosts& costs) {
  if (wgmma.consumers == 1) return layer.norm_epsilon ? costs.measuring : 1;
  const op::Unary::Kind kind = layer.conv.activation.kind;
  const bool is_gelu = kind == op::Unary::kGelu || kind == op::Unary::kGeluTanh;
  return (layer.norm_epsilon ? costs.measuring_in_ping_pong : 1) *
         (is_gelu ? costs.gelu_in_ping_pong : 1);
}

/// What one mma.sync takes a quarter of a multiprocessor at its peak.
double multiplication_cycles(const Geometry& layer, const DeviceInfo& device) {
  const double products = 16 * 8 * 32.0 / layer.input.bytes;
  return 4 * products / device.products_per_cycle(layer.input.bytes);
}

double estimate_wide(const Geometry& layer, const Mma& mma, const DeviceInfo& device,
                     const WideCosts& costs) {
  const MmaPlan plan(layer, mma);
  const double blocks = blocks_on_busiest(mma.workers * plan.block_columns, device);
  const double turns = static_cast<double>(ceil_div(plan.tiles, mma.workers));
  const double tiles = std::max(turns, blocks_on_busiest(plan.tiles * plan.block_columns, device));
  const double quarter_warps = mma.warps() / 4.0;
  const double steps = 1.0 * plan.chunks * plan.depth_steps;
  const double parts = 1.0 * plan.chunks * plan.parts;
  const double fragments = mma.fragments_m * mma.fragments_n;

  // What one tile asks of each unit.
  const double weights = 1.0 * plan.chunks * plan.chunk_weight_bytes;
  const double streamed = mma.keeps_weights != 0 ? 0 : weights;
  const double pixels = 1.0 * plan.chunks * plan.patch_rows * plan.patch_columns;
  const double loaded = 16 * pixels * mma.slice_units;
  const double stored = 1.0 * mma.tile_height * mma.tile_width * mma.tile_filters() *
                        (layer.output.bytes + (layer.has_residual() ? layer.residual.bytes : 0));
  const double multiplying = costs.multiplication * multiplication_cycles(layer, device) *
                             quarter_warps * steps * fragments;
  const double wavefronts =
      (loaded + streamed) / 128 + mma.warps() * steps * (4 * mma.fragments_m + 2 * mma.fragments_n);
  const double copies = 1.0 * plan.chunks * plan.load_passes + streamed / (512 * mma.warps());
  const double instructions =
      steps * (fragments + mma.fragments_m + mma.fragments_n / 2.0) + costs.copy * copies;
  const double transfer =
      costs.input_byte * loaded + costs.input_pixel * pixels + costs.streamed_byte * streamed;
  const double main_loop = overlapped({multiplying, costs.shared_wavefront * wavefronts, transfer,
                                       costs.instruction * quarter_warps * instructions});
  const double each_output = costs.output + (layer.has_residual() ? costs.residual_output : 0) +
                             (needs_special_functions(layer) ? costs.special_output : 0);
  const double finishing =
      overlapped({quarter_warps * 4 * fragments * each_output, costs.output_byte * stored});

  // What one block takes for it, with nothing to hide its waits.
  const double parts_ahead = device.has_async_copy ? mma.stages - 1 - 1.0 / mma.part_steps : 1;
  const double waiting = costs.latency * parts / parts_ahead;
  const double alone =
      overlapped({main_loop * (quarter_warps == 1 ? costs.lone_warp : 1), waiting}) +
      costs.barrier * parts + finishing + costs.tile +
      (layer.has_residual() && !plan.fetches_early ? costs.late_residual : 0);
  const double rounds = std::ceil(blocks / mma.blocks_per_multiprocessor);
  const double busy =
      tiles * (main_loop + costs.exposed_epilogue * finishing + costs.exposed_barrier * parts);
  const double serial = rounds * turns * alone;
  const double first_bytes = loaded / plan.chunks + weights - streamed + streamed / parts;
  return costs.launch + costs.first_byte * blocks * first_bytes +
         overlapped({std::max(busy, serial) + costs.contention * std::min(busy, serial),
                     costs.memory * memory_cycles(layer, device)});
}

double estimate_mma(const Geometry& layer, const Mma& mma, const DeviceInfo& device,
                    const MmaCosts& costs) {
  const MmaPlan plan(layer, mma);
  const double blocks = blocks_on_busiest(mma.workers * plan.block_columns, device);
  const double turns = static_cast<double>(ceil_div(plan.tiles, mma.workers));
  const double tiles = std::max(turns, blocks_on_busiest(plan.tiles * plan.block_columns, device));
  const double warps = mma.warps();
  const double steps = 1.0 * plan.chunks * plan.depth_steps;
  const double fragments = mma.fragments_m * mma.fragments_n;
  const bool is_split = mma.slices() > 1;

  // What one tile asks of each unit.
  const double weights = 1.0 * plan.chunks * plan.chunk_weight_bytes;
  const double streamed = plan.chunks > mma.stages ? weights : 0;
  const double loaded =
      16.0 * plan.chunks * plan.patch_rows * plan.patch_columns * mma.warps_k * mma.slice_units;
  const double stored = 1.0 * mma.tile_height * mma.tile_width * mma.tile_filters() *
                        layer.output.bytes * (layer.has_residual() ? 2 : 1) / mma.ranks;
  const double weight_reads = mma.keeps_weights != 0 ? 0 : mma.fragments_n;
  const double wavefronts = (loaded + streamed) / 128 + (is_split ? 8 * warps * fragments : 0) +
                            warps * steps * (4 * mma.fragments_m + 2 * weight_reads);
  const double instructions =
      steps * (fragments + mma.fragments_m + weight_reads / 2) +
      plan.chunks * (costs.load_pass * plan.load_passes + costs.step) + streamed / (256 * warps) +
      4 * fragments * (costs.output / mma.slices() + (is_split ? costs.partial : 0));
  const double multiplying =
      steps * fragments * costs.multiplication * multiplication_cycles(layer, device);
  const double quarter_warps = std::ceil(warps * blocks / 4) / blocks;
  const double transfer = costs.byte * (loaded + streamed + stored);
  const double busy = overlapped({multiplying * quarter_warps, instructions * quarter_warps,
                                  costs.shared_wavefront * wavefronts, transfer});
  // What one block takes for it, with nothing to hide its waits.
  const double alone = overlapped({busy, costs.serial_instruction * instructions + multiplying,
                                   steps * costs.dependent_step}) +
                       (is_split ? costs.split : 0) + (mma.ranks > 1 ? costs.cluster : 0);
  // Without cp.async, a thread waits for every eight of its copies.
  const double waits =
      std::ceil(plan.load_passes / 8.0) + std::ceil(streamed / plan.chunks / (4096 * warps));
  const double latency = device.has_async_copy ? costs.latency : costs.blocking_latency * waits;
  const double waiting = latency * plan.chunks + transfer;
  const double rounds = std::ceil(blocks / mma.blocks_per_multiprocessor);
  const double running =
      overlapped({tiles * busy, costs.memory * memory_cycles(layer, device), rounds * turns * alone,
                  rounds * turns * (alone + waiting) / mma.stages});

  const double first_weights = blocks * std::min(plan.chunks, mma.stages) *
                               plan.chunk_weight_bytes *
                               (mma.keeps_weights != 0 ? std::sqrt(mma.warps_m) : 1);
  const bool starts_early = layer.is_brief(device) && 2 * blocks <= mma.blocks_per_multiprocessor;
  return costs.launch + blocks * (costs.block + costs.warp * warps) + running +
         (mma.stages > 1 ? waiting / plan.chunks : 0) +
         (starts_early ? costs.hidden_weight_byte * first_weights
                       : costs.weight_byte * first_weights + costs.crowding);
}

double estimate_wgmma(const Geometry& layer, const Wgmma& wgmma, const DeviceInfo& device,
                      const WgmmaCosts& costs) {
  const WgmmaPlan plan(layer, wgmma);
  const double blocks = blocks_on_busiest(int64_t{wgmma.workers} * plan.filter_tiles, device);
  const double turns = static_cast<double>(ceil_div(plan.tiles, wgmma.workers));
  const double tiles = std::max(turns, blocks_on_busiest(plan.tiles * plan.filter_tiles, device));
  const double filters = wgmma.tile_filters;

  // What one tile asks of each unit.
  const double products =
      1.0 * wgmma.tile_blocks() * layer.taps() * ceil_div(layer.depth_bytes(), 32);
  const double rows = 1.0 * plan.slabs * wgmma.tile_blocks() * plan.block_pixels;
  const double loaded = rows * wgmma.chunk_bytes;
  const double streamed = plan.resident ? 0 : static_cast<double>(plan.tile_weight_bytes);
  const double wavefronts = products * (16 + filters / 4) + (loaded + streamed) / 128;
  const double multiplying =
      slowdown_of(layer, wgmma, costs) *
      std::max(costs.multiplication * products * filters / 2, costs.shared_wavefront * wavefronts);
  const double fetched = wgmma.multicasts != 0 ? costs.multicast_byte * loaded : loaded;
  const double transfer = overlapped(
      {costs.input_byte * fetched + costs.streamed_byte * streamed, costs.tma_row * rows});
  const double outputs = 64 * wgmma.tile_blocks() * filters;
  const double finishing = outputs * (costs.output * std::max(1, layer.output.bytes / 2) *
                                          (layer.has_residual() ? 1.5 : 1) +
                                      (needs_special_functions(layer) ? costs.special_output : 0));

  // What one consumer takes for it.
  const double input_waits = 1.0 * plan.slabs / std::max(1, wgmma.input_stages - 1);
  const double weight_waits = plan.resident ? 0 : 1.0 * plan.parts / (wgmma.weight_stages - 1);
  const double measuring =
      layer.norm_epsilon ? costs.measured_slab * wgmma.warpgroup_blocks * layer.channels / 64 : 0;
  const double main_loop =
      overlapped({multiplying * (wgmma.consumer_warpgroups == 1 ? 1 + costs.lone_group : 1),
                  costs.part * plan.parts + measuring, transfer,
                  costs.latency * std::max(input_waits, weight_waits)});
  const double epilogue =
      costs.tile +
      overlapped({finishing, costs.thread_output * outputs / (128 * wgmma.consumer_warpgroups)});
  const double rounds = std::ceil(blocks / wgmma.blocks_per_multiprocessor);
  const double consumer_time = std::max(
      turns * main_loop + epilogue, std::ceil(turns / wgmma.consumers) * (main_loop + epilogue));
  const double busy = tiles * std::max({multiplying, transfer, finishing});
  const double running = overlapped({std::max(busy + epilogue, rounds * consumer_time),
                                     costs.memory * memory_cycles(layer, device)});

  const double first_weights = blocks * static_cast<double>(plan.bias_offset - plan.weights_offset);
  const bool starts_early = layer.is_brief(device) && 2 * blocks <= wgmma.blocks_per_multiprocessor;
  return costs.launch + blocks * (costs.block + costs.first_byte * plan.slab_bytes) + running +
         wgmma.multicasts * costs.cluster +
         (starts_early ? costs.hidden_weight_byte * first_weights
                       : costs.weight_byte * blocks * plan.part_bytes + costs.crowding);
}

}  // namespace

double estimate_cycles(const Geometry& layer, const Mma& mma, const DeviceInfo& device,
                       const Costs& costs) {
  return mma.is_wide() ? estimate_wide(layer, mma, device, costs.wide)
                       : estimate_mma(layer, mma, device, costs.mma);
}

double estimate_cycles(const Geometry& layer, const Wgmma& wgmma, const DeviceInfo& device,
                       const Costs& costs) {
  return estimate_wgmma(layer, wgmma, device, costs.wgmma);
}

}  // namespace besra::cuda::conv
