#include "backends/cuda/chain/tiles/costs.hpp"

#include <numeric>

#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::chain::tiles {
namespace {

using conv::overlapped;

/// Mostly cycles for each of something, fitted to some 300 timings on an H200.
struct Costs {
  double launch = 1180;
  double block = 148;
  double layer = 58.3;
  double task = 51.2;
  double split = 58.4;
  double cluster = 106;
  double crowded_cluster = 0.0444;  ///< As a share of the time, for each doubling of the ranks.
  double contention = 0.075;        ///< The share of the units' times that does not overlap.
  double exchange = 68.6;
  double sent_byte_for_rank = 0.00792;
  double sent_byte = 0.0208;
  double hopper_multiplication = 1.53;  ///< A factor on the time at the peak rate.
  double wgmma_fragment = 3.79;
  double least_wgmma = 19;
  double wgmma_batch = 71.6;
  double wgmma_task = 226;
  double dependent_step = 30.8;
  double streamed_step = 141;
  double wavefront = 1.42;
  double instruction = 1.39;
  double serial_instruction = 1.84;
  double special = 11;
  double input_byte = 0.0323;
  double input_wavefront = 3.46;
  double input_latency = 594;
  double streamed_byte = 0.0335;
  double plane_sector = 3.87;
  double weight_byte = 0.00547;
  double hidden_weight_byte = 0.00549;
  double crowding = 185;
  double memory = 1.1;
};

constexpr Costs kCosts;

int divide_up(int a, int b) { return (a + b - 1) / b; }

bool needs_special_function(const conv::Geometry& layer) {
  const op::Unary::Kind kind = layer.conv.activation.kind;
  return kind == op::Unary::kSigmoid || kind == op::Unary::kSilu || kind == op::Unary::kMish ||
         kind == op::Unary::kGelu || kind == op::Unary::kGeluTanh;
}

/// Hopper reaches its peak only with wgmma.
double multiplication_cycles(const conv::Geometry& layer, const DeviceInfo& device) {
  const double products = 4 * 16 * 8 * 32.0 / layer.input.bytes;
  return (device.has_wgmma ? kCosts.hopper_multiplication : 1) * products /
         device.products_per_cycle(layer.input.bytes);
}

/// The instructions that finish a row of a strip, for `values` filters in runs of `run`.
double finishing(const LayerSize& size, int values, int run) {
  const conv::Geometry& layer = size.layer.geometry;
  const double each = 1.5 + (needs_special_function(layer) ? 2.5 : 0.5) +
                      (layer.has_residual() ? 2 : 0) + (layer.is_quantized() ? 2 : 0) +
                      (layer.output.bytes == 1 ? 2 : 0);
  const double stores = (size.copies > 1 ? 2 * size.copies : size.copies) + size.layer.is_stored;
  return 3 + values * (each + stores / run);
}

/// Of 128 bytes, to write the output and to read the residual.
double output_wavefronts(const LayerSize& size, int run) {
  const conv::Geometry& layer = size.layer.geometry;
  // A store to global memory takes one for each pixel's line.
  const double stored = size.layer.is_stored ? 32.0 / run : 0;
  return 1.0 * size.height * size.width * size.filters / 128 *
         (size.copies * layer.output.bytes + stored +
          (layer.has_residual() ? layer.residual.bytes : 0));
}

Load depthwise_load(const LayerSize& size, const Mapping& mapping) {
  const conv::Geometry& layer = size.layer.geometry;
  const int rows = mapping.strip_rows;
  const int tasks = divide_up(divide_up(size.height, rows) * size.width * size.filters, 128);
  const int reads = layer.x.taps * input_rows(size.layer, rows);
  const double instructions = 50 + reads * (layer.is_quantized() ? 10 : 5) +
                              layer.taps() * (1 + 4 * rows) + rows * finishing(size, 4, 4);
  Load load;
  load.shared = kCosts.wavefront * (tasks * (reads * layer.input.bytes + 2.0 * layer.taps()) +
                                    output_wavefronts(size, 2 * mapping.fragments));
  load.issue = kCosts.instruction * instructions * tasks / 4;
  load.special = needs_special_function(layer) ? kCosts.special * rows * tasks : 0;
  load.alone = overlapped(
      {load.shared, kCosts.instruction * instructions * divide_up(tasks, 4),
       divide_up(tasks, size.warps) * (kCosts.task + kCosts.serial_instruction * instructions)});
  return load;
}

Load dense_load(const LayerSize& size, const Mapping& mapping) {
  const conv::Geometry& layer = size.layer.geometry;
  const auto [rows, fragments, slices, place] = mapping;
  const int groups = size.filters / (8 * fragments);
  const int joined = mapping.uses_wgmma() ? 4 : 1;
  const int targets =
      divide_up(divide_up(size.height, rows) * size.width, 16 * joined) * joined * groups;
  const int tasks = targets * slices;
  const int steps = size.columns / slices * layer.y.taps;
  const int reads = size.columns / slices * input_rows(size.layer, rows);
  const int run = 2 * run_fragments(size.layer, fragments);
  const int warps = size.warps - (place == kInRegisters ? size.warps % (groups * slices) : 0);
  const int rounds = divide_up(tasks, warps);
  const int in_quarter = divide_up(tasks, 4);
  const bool conflicts = size.width % std::gcd(rows * layer.y.stride, 8) != 0;

  // The products, of one task.
  const double weight_reads = place == kInRegisters ? 0 : 1.0 * steps * fragments / joined;
  const double products = 1.0 * steps * rows * fragments;
  const double partials = slices > 1 ? rows * fragments : 0;
  const double instructions =
      20 + reads + (joined > 1 ? steps * (rows + 2) : weight_reads / 2 + products + partials);
  const double multiplying =
      joined > 1 ? steps * rows * std::max(kCosts.least_wgmma, kCosts.wgmma_fragment * fragments)
                 : products * size.multiplication;
  const double wavefronts = 4.0 * reads * (conflicts ? 1 + std::min(1.0, 6.0 / size.width) : 1) +
                            2 * weight_reads * (joined > 1 ? rows : 1) + 4 * partials;
  const double waits =
      joined > 1
          ? kCosts.wgmma_batch * divide_up(size.columns, columns_at_once(size.layer, rows))
          : steps * (kCosts.dependent_step / accumulator_sets(mapping, steps, size.is_persistent) +
                     (place == kInGlobalMemory ? kCosts.streamed_step : 0));
  const double serial = (joined > 1 ? kCosts.wgmma_task : kCosts.task) +
                        overlapped({multiplying, waits, kCosts.serial_instruction * instructions});

  // The epilogue, of a whole target or, with split-K, of one of its rows.
  const int items = slices > 1 ? targets * rows : targets;
  const int item_rows = slices > 1 ? 1 : rows;
  const double ending = 30 + 2 * item_rows * finishing(size, 2 * fragments, run) +
                        (slices > 1 ? 5 * slices * fragments : 0);
  const double special =
      needs_special_function(layer) ? kCosts.special * 4 * item_rows * fragments : 0;
  const double ending_wavefronts = output_wavefronts(size, run) + 4 * partials * tasks;

  Load load;
  load.shared = kCosts.wavefront * (tasks * wavefronts + ending_wavefronts);
  load.tensor = tasks * multiplying / 4;
  load.issue = kCosts.instruction * (tasks * instructions + items * ending) / 4;
  load.special = items * special / 4;
  load.transfer = place == kInGlobalMemory ? kCosts.streamed_byte * 128 * tasks * weight_reads : 0;
  load.alone = overlapped({kCosts.wavefront * tasks * wavefronts, in_quarter * multiplying,
                           rounds * serial, load.transfer}) +
               overlapped({kCosts.wavefront * ending_wavefronts,
                           divide_up(items, 4) * std::max(special, kCosts.instruction * ending),
                           divide_up(items, slices > 1 ? size.warps : warps) *
                               kCosts.serial_instruction * ending}) +
               (slices > 1 ? kCosts.split : 0);
  return load;
}

/// In an output of planes, each row of a tile has a few sectors of its own for each filter.
double plane_cycles(const LayerForm& layer, int height, int width, int filters) {
  const conv::Operand& output = layer.geometry.output;
  if (output.band_stride == 0 || output.band > 1) return 0;
  return kCosts.plane_sector * filters * height * (width + 8 - std::gcd(width, 8)) / 8;
}

double loaded_bytes(const Form& form, const Tiling& tiling) {
  double bytes = 0;
  for (int map = form.size(); map < std::ssize(form.maps); ++map) {
    bytes += static_cast<double>(held_bytes(form, tiling, map));
  }
  return bytes;
}

}  // namespace

void Load::operator+=(const Load& other) {
  shared += other.shared;
  tensor += other.tensor;
  issue += other.issue;
  special += other.special;
  transfer += other.transfer;
  alone += other.alone;
}

double Load::cycles(double blocks) const {
  return blocks <= 1 ? alone
                     : overlapped({shared, tensor, issue, special, transfer, alone / blocks}) +
                           kCosts.contention * (shared + tensor + issue + special);
}

LayerSize::LayerSize(const Form& form, const Tiling& tiling, int index, const DeviceInfo& device)
    : layer(form.layers[index]),
      height(form.maps[index].y.length(tiling.height)),
      width(form.maps[index].x.length(tiling.width)),
      filters(block_filters(form, tiling, index)),
      columns(window_columns(layer, 1)),
      warps(tiling.warps),
      copies(is_exchanged(form, tiling, index) ? tiling.ranks : form.maps[index].first_reader >= 0),
      is_persistent(tiling.workers < count_tiles(form, tiling)),
      has_wgmma(device.has_wgmma),
      multiplication(multiplication_cycles(layer.geometry, device)) {}

Load estimate_load(const LayerSize& size, const Mapping& mapping) {
  Load load = size.layer.is_depthwise() ? depthwise_load(size, mapping) : dense_load(size, mapping);
  const double planes = plane_cycles(size.layer, size.height, size.width, size.filters);
  load.transfer += planes;
  load.alone += kCosts.layer + planes;
  return load;
}

int held_registers(const LayerSize& size, const Mapping& mapping) {
  if (mapping.weight_place != kInRegisters) return 0;
  return 2 * mapping.fragments * size.columns / mapping.slices * size.layer.geometry.y.taps;
}

int working_registers(const LayerSize& size, const Mapping& mapping) {
  const conv::Geometry& layer = size.layer.geometry;
  const int rows = mapping.strip_rows;
  if (size.layer.is_depthwise()) return 36 + 4 * rows + 4 * input_rows(size.layer, rows);
  if (mapping.uses_wgmma()) {
    return (size.is_persistent ? 36 : 24) + 4 * rows * mapping.fragments +
           8 * columns_at_once(size.layer, rows) * input_rows(size.layer, rows);
  }
  const int steps = size.columns / mapping.slices * layer.y.taps;
  return (size.is_persistent ? 36 : 24) +
         4 * rows * mapping.fragments * accumulator_sets(mapping, steps, size.is_persistent) +
         4 * std::min(rows + 1, input_rows(size.layer, rows)) +
         (mapping.weight_place == kInRegisters ? 0 : 8);
}

double blocks_on_busiest(const Form& form, const Tiling& tiling, const DeviceInfo& device) {
  // A cluster lies within a group of about so many multiprocessors, and a few groups have fewer.
  constexpr int kGroup = 16;
  int usable = device.multiprocessors;
  if (tiling.ranks > 2 && is_cluster(form, tiling)) {
    usable = std::max(tiling.ranks, std::min(usable / kGroup * (kGroup - kGroup % tiling.ranks),
                                             usable * 10 / 11));
  }
  return static_cast<double>(ceil_div(int64_t{tiling.workers} * tiling.ranks, usable));
}

double rough_cycles(const Form& form, const Tiling& tiling, const DeviceInfo& device) {
  double tile = kCosts.input_byte * loaded_bytes(form, tiling);
  double weights = 0;
  for (int index = 0; index < form.size(); ++index) {
    const LayerForm& layer = form.layers[index];
    const MapForm& map = form.maps[index];
    const int filters = block_filters(form, tiling, index);
    const double fragments =
        std::ceil(1.0 * map.y.length(tiling.height) * map.x.length(tiling.width) / 16);
    const double depth =
        layer.is_depthwise()
            ? 0.2 * layer.geometry.taps() * filters
            : window_columns(layer, 1) * layer.geometry.y.taps *
                  (2 + filters * multiplication_cycles(layer.geometry, device) / 32);
    tile += kCosts.layer + fragments * (depth + filters) +
            plane_cycles(layer, tiling.height, tiling.width, filters);
    if (is_exchanged(form, tiling, index)) tile += kCosts.exchange;
    weights += static_cast<double>(weight_bytes(layer, filters));
  }
  return kCosts.launch + blocks_on_busiest(form, tiling, device) * tile +
         kCosts.weight_byte * weights;
}

double estimate_cycles(const Form& form, const Tactic& tactic, const Plan& plan,
                       const DeviceInfo& device) {
  const Tiling& tiling = tactic.tiling;
  const double loaded = loaded_bytes(form, tiling);
  Load load{.shared = kCosts.input_wavefront * loaded / 128,
            .issue = kCosts.instruction * loaded / 400,
            .transfer = kCosts.input_byte * loaded};
  load.alone = tiling.holds_next_input != 0 ? load.shared : load.transfer;
  double weights = plan.resident_bytes;
  for (int index = 0; index < form.size(); ++index) {
    const LayerSize size(form, tiling, index, device);
    load += estimate_load(size, tactic.layers[index]);
    if (tactic.layers[index].weight_place == kInRegisters) {
      weights += static_cast<double>(weight_bytes(size.layer, size.filters));
    }
    if (size.copies > 1) {
      load.alone +=
          kCosts.exchange + (kCosts.sent_byte + kCosts.sent_byte_for_rank * tiling.ranks) *
                                static_cast<double>(held_bytes(form, tiling, index));
    }
  }
  if (plan.is_persistent && tiling.holds_next_input == 0) load.alone += kCosts.input_latency;

  const double blocks = blocks_on_busiest(form, tiling, device);
  const double together = std::min<double>(blocks, tiling.blocks_per_multiprocessor);
  const int64_t all = count_tiles(form, tiling);
  const double turns = static_cast<double>(ceil_div(all, tiling.workers));
  const double tiles =
      std::max(turns, static_cast<double>(ceil_div(all * tiling.ranks, device.multiprocessors)));
  // Clusters are not spread evenly, so some of their blocks share a multiprocessor.
  const double unevenness =
      is_cluster(form, tiling) ? 1 + kCosts.crowded_cluster * std::log2(tiling.ranks) : 1;
  const double running =
      unevenness *
      overlapped({std::max(std::max(tiles, blocks) * load.cycles(together), turns * load.alone),
                  kCosts.memory * device.memory_cycles(form.traffic)});

  // The weights come while the kernel before this one runs, if both fit on a multiprocessor.
  const double fetching = kCosts.weight_byte * blocks * weights;
  const bool starts_early =
      device.is_brief(form.work()) && 2 * blocks <= tiling.blocks_per_multiprocessor;
  return kCosts.launch + kCosts.block * blocks + (is_cluster(form, tiling) ? kCosts.cluster : 0) +
         (starts_early ? overlapped({running, fetching}) + kCosts.hidden_weight_byte * weights
                       : running + fetching + kCosts.crowding);
}

}  // namespace besra::cuda::chain::tiles
