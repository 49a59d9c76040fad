#include "backends/cuda/conv/tuning/costs.hpp"

namespace besra::cuda::conv {
namespace {

// Mostly cycles for each of something, fitted to thousands of timings on an H100.

struct MmaCosts {
  double launch = 1000;
  double block = 270;
  double warp = 23;
  double multiplication = 3.8;  ///< In one quarter of a multiprocessor.
  double dependent_step = 39;
  double shared_wavefront = 2;
  double load_pass = 15;
  double step = 28;
  double output = 1.31;
  double partial = 4.5;
  double byte = 0.043;
  double weight_byte = 0.0064;
  double hidden_weight_byte = 0.0024;
  double latency = 79;
  double serial_instruction = 3.3;
  double split = 26;
  double cluster = 2300;
  double crowding = 230;
  double memory = 1.04;
};

struct WgmmaCosts {
  double launch = 700;
  double block = 870;
  double multiplication = 1.17;
  double shared_wavefront = 1.02;
  double lone_group = 0.0084;
  double part = 180;
  double tile = 360;
  double input_byte = 0.019;
  double streamed_byte = 0.0076;
  double tma_row = 1.44;
  double output = 0.05;
  double special_output = 0.045;
  double thread_output = 3.3;
  double latency = 790;
  double weight_byte = 0.0029;
  double hidden_weight_byte = 0.012;
  double first_byte = 0.018;
  double crowding = 110;
  double memory = 0.989;
  double multicast_byte = 0.7;  ///< As a share of the usual cost.
  double cluster = 300;
  double measured_slab = 300;  ///< For a layer norm, in each block of 64 pixels.
  double measuring = 1.02;
  // Factors on a main loop whose warps compete with another consumer's epilogue.
  double measuring_in_ping_pong = 1.22;
  double gelu_in_ping_pong = 1.09;
};

/// DeviceInfo::half_products where `multiplication` was fitted.
constexpr double kFittedProducts = 2048;
constexpr MmaCosts kMma;
constexpr WgmmaCosts kWgmma;

double blocks_on_busiest(int64_t blocks, const DeviceInfo& device) {
  return static_cast<double>(ceil_div(blocks, device.multiprocessors));
}

bool needs_special_functions(const Geometry& layer) {
  const op::Unary::Kind kind = layer.conv.activation.kind;
  return kind == op::Unary::kSigmoid || kind == op::Unary::kSilu || kind == op::Unary::kMish ||
         kind == op::Unary::kGelu || kind == op::Unary::kGeluTanh;
}

double slowdown_of(const Geometry& layer, const Wgmma& wgmma) {
  if (wgmma.consumers == 1) return layer.norm_epsilon ? kWgmma.measuring : 1;
  const op::Unary::Kind kind = layer.conv.activation.kind;
  const bool is_gelu = kind == op::Unary::kGelu || kind == op::Unary::kGeluTanh;
  return (layer.norm_epsilon ? kWgmma.measuring_in_ping_pong : 1) *
         (is_gelu ? kWgmma.gelu_in_ping_pong : 1);
}

}  // namespace

double estimate_cycles(const Geometry& layer, const Mma& mma, const DeviceInfo& device) {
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
  const double weight_reads = mma.weights_in_registers != 0 ? 0 : mma.fragments_n;
  const double wavefronts = (loaded + streamed) / 128 + (is_split ? 8 * warps * fragments : 0) +
                            warps * steps * (4 * mma.fragments_m + 2 * weight_reads);
  const double instructions =
      steps * (fragments + mma.fragments_m + weight_reads / 2) +
      plan.chunks * (kMma.load_pass * plan.load_passes + kMma.step) + streamed / (256 * warps) +
      4 * fragments * (kMma.output / mma.slices() + (is_split ? kMma.partial : 0));
  const double multiplying =
      steps * fragments * kMma.multiplication * kFittedProducts /
      (layer.is_quantized() ? device.integer_products / 2.0 : device.half_products);
  const double quarter_warps = std::ceil(warps * blocks / 4) / blocks;
  const double transfer = kMma.byte * (loaded + streamed + stored);
  const double busy = overlapped({multiplying * quarter_warps, instructions * quarter_warps,
                                  kMma.shared_wavefront * wavefronts, transfer});
  // What one block takes for it, with nothing to hide its waits.
  const double alone = overlapped({busy, kMma.serial_instruction * instructions + multiplying,
                                   steps * kMma.dependent_step}) +
                       (is_split ? kMma.split : 0) + (mma.ranks > 1 ? kMma.cluster : 0);
  const double waiting = (kMma.latency + transfer / plan.chunks) * plan.chunks;
  const double rounds = std::ceil(blocks / mma.blocks_per_multiprocessor);
  const double running =
      overlapped({tiles * busy, kMma.memory * memory_cycles(layer, device), rounds * turns * alone,
                  rounds * turns * (alone + waiting) / mma.stages});

  const double first_weights = blocks * std::min(plan.chunks, mma.stages) *
                               plan.chunk_weight_bytes *
                               (mma.weights_in_registers != 0 ? std::sqrt(mma.warps_m) : 1);
  const bool starts_early = layer.is_brief(device) && 2 * blocks <= mma.blocks_per_multiprocessor;
  return kMma.launch + blocks * (kMma.block + kMma.warp * warps) + running +
         (mma.stages > 1 ? waiting / plan.chunks : 0) +
         (starts_early ? kMma.hidden_weight_byte * first_weights
                       : kMma.weight_byte * first_weights + kMma.crowding);
}

double estimate_cycles(const Geometry& layer, const Wgmma& wgmma, const DeviceInfo& device) {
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
      slowdown_of(layer, wgmma) * std::max(kWgmma.multiplication * products * filters / 2,
                                           kWgmma.shared_wavefront * wavefronts);
  const double fetched = wgmma.multicasts != 0 ? kWgmma.multicast_byte * loaded : loaded;
  const double transfer = overlapped(
      {kWgmma.input_byte * fetched + kWgmma.streamed_byte * streamed, kWgmma.tma_row * rows});
  const double outputs = 64 * wgmma.tile_blocks() * filters;
  const double finishing = outputs * (kWgmma.output * std::max(1, layer.output.bytes / 2) *
                                          (layer.has_residual() ? 1.5 : 1) +
                                      (needs_special_functions(layer) ? kWgmma.special_output : 0));

  // What one consumer takes for it.
  const double input_waits = 1.0 * plan.slabs / std::max(1, wgmma.input_stages - 1);
  const double weight_waits = plan.resident ? 0 : 1.0 * plan.parts / (wgmma.weight_stages - 1);
  const double measuring =
      layer.norm_epsilon ? kWgmma.measured_slab * wgmma.warpgroup_blocks * layer.channels / 64 : 0;
  const double main_loop =
      overlapped({multiplying * (wgmma.consumer_warpgroups == 1 ? 1 + kWgmma.lone_group : 1),
                  kWgmma.part * plan.parts + measuring, transfer,
                  kWgmma.latency * std::max(input_waits, weight_waits)});
  const double epilogue =
      kWgmma.tile +
      overlapped({finishing, kWgmma.thread_output * outputs / (128 * wgmma.consumer_warpgroups)});
  const double rounds = std::ceil(blocks / wgmma.blocks_per_multiprocessor);
  const double consumer_time = std::max(
      turns * main_loop + epilogue, std::ceil(turns / wgmma.consumers) * (main_loop + epilogue));
  const double busy = tiles * std::max({multiplying, transfer, finishing});
  const double running = overlapped({std::max(busy + epilogue, rounds * consumer_time),
                                     kWgmma.memory * memory_cycles(layer, device)});

  const double first_weights = blocks * static_cast<double>(plan.bias_offset - plan.weights_offset);
  const bool starts_early = layer.is_brief(device) && 2 * blocks <= wgmma.blocks_per_multiprocessor;
  return kWgmma.launch + blocks * (kWgmma.block + kWgmma.first_byte * plan.slab_bytes) + running +
         wgmma.multicasts * kWgmma.cluster +
         (starts_early ? kWgmma.hidden_weight_byte * first_weights
                       : kWgmma.weight_byte * blocks * plan.part_bytes + kWgmma.crowding);
}

}  // namespace besra::cuda::conv
