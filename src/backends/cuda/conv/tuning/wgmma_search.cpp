// Which instances of the wgmma kernel are worth a try.

#include <set>

#include "backends/cuda/conv/launchers/wgmma.hpp"
#include "backends/cuda/conv/tuning/costs.hpp"

namespace besra::cuda::conv {
namespace {

constexpr int kMostStages = 24;
constexpr int kManyRanges = 8;
constexpr int kMostResidentParts = 96;
constexpr int kLeastMulticastDepth = 768;
/// A part's multiplications times their filters, on which the time to compile depends.
constexpr int kMostUnrolled = 3200;

/// The TMA's limits on strides, and on the corners and offsets of its im2col mode.
bool fits_tma(const Axis& axis) {
  return axis.stride <= 8 && axis.span(1) <= 128 && axis.pad <= 127 &&
         std::abs(axis.last_corner()) <= 127;
}

/// Widths that cut the filters into equal ranges with little to spare.
std::set<int> tile_widths(const Geometry& layer, const DeviceInfo& device) {
  const int filters = layer.filters;
  std::set<int> widths;
  for (const int most : {8, 16, 32, 48, 64, 96, 128, 192, 256}) {
    const int64_t width = ceil_div(filters, ceil_div(filters, most));
    // The instruction has fewer shapes for integers.
    widths.insert(static_cast<int>(round_up(width, layer.is_quantized() && width > 32 ? 16 : 8)));
  }
  // A block keeps its range, so many ranges fill the GPU only if they divide its multiprocessors.
  for (int ranges = kManyRanges; layer.is_pointwise && ranges <= filters / 128; ++ranges) {
    const int width = static_cast<int>(round_up(ceil_div(filters, ranges), 16));
    if (device.multiprocessors % ranges == 0 && width <= 256) widths.insert(width);
  }
  return widths;
}

class Search {
 public:
  Search(const Geometry& layer, const DeviceInfo& device) : layer_(layer), device_(device) {}

  std::vector<Candidate> run() && {
    Wgmma wgmma{.blocks_per_multiprocessor = 1};
    for (const int width : tile_widths(layer_, device_)) {
      for (const int warpgroup_blocks : {1, 2, 4}) {
        for (const auto& [consumer_warpgroups, consumers] :
             {std::pair{1, 1}, {2, 1}, {3, 1}, {4, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 2}}) {
          wgmma.tile_filters = width;
          wgmma.warpgroup_blocks = warpgroup_blocks;
          wgmma.consumer_warpgroups = consumer_warpgroups;
          wgmma.consumers = consumers;
          const int most_columns = layer_.is_pointwise ? 384 : 320;
          if (wgmma.tile_blocks() <= 4 && warpgroup_blocks * width <= most_columns)
            vary_slabs(wgmma);
        }
      }
    }
    return std::move(found_);
  }

 private:
  void vary_slabs(Wgmma wgmma) {
    const bool has_patches = layer_.taps() > 1 && layer_.x.stride <= 2 && layer_.y.stride <= 2;
    for (const int chunk : {32, 64, 128}) {
      if (chunk >= 2 * round_up(layer_.depth_bytes(), 32)) continue;
      if (chunk == 32 && layer_.depth_bytes() % 64 == 0 && layer_.x.stride == 1) continue;
      if (chunk == 32 && layer_.norm_epsilon) continue;
      wgmma.chunk_bytes = chunk;
      wgmma.patches = 0;
      wgmma.part_taps = 1;
      if (chunk == 128 || layer_.depth_bytes() % 128 != 0) vary_grid(wgmma);
      if (!has_patches) continue;
      wgmma.patches = 1;
      for (const int taps : std::set{1, layer_.x.taps, layer_.taps()}) {
        wgmma.part_taps = taps;
        const int columns =
            taps * chunk / 32 * wgmma.warpgroup_blocks * std::max(wgmma.tile_filters, 32);
        const bool is_tiny = taps < layer_.taps() && columns <= kMostUnrolled / 12;
        if (columns <= kMostUnrolled && !is_tiny) vary_grid(wgmma);
      }
    }
  }

  /// Tries `own` blocks on each multiprocessor, sized so that `all` would fit. Spare room lets the
  /// next kernel's blocks start early.
  void vary_grid(Wgmma wgmma) {
    const WgmmaPlan plan(layer_, wgmma);
    for (const auto& [own, all] : {std::pair{1, 1}, {1, 2}, {2, 2}, {3, 3}}) {
      if (own < all && !layer_.is_brief(device_)) continue;
      const int64_t room = own * device_.multiprocessors / plan.filter_tiles;
      if (own > 1 && plan.tiles * plan.filter_tiles <= (own - 1) * device_.multiprocessors)
        continue;
      wgmma.workers = static_cast<int>(std::clamp<int64_t>(room, 1, plan.tiles));
      wgmma.blocks_per_multiprocessor = all;
      const int64_t turns = ceil_div(plan.tiles, wgmma.workers);
      if (wgmma.consumers > turns) continue;
      wgmma.multicasts = 0;
      vary_stages(wgmma, plan, turns);
      wgmma.multicasts = 1;
      const bool has_pairs = plan.filter_tiles % 2 == 0 && device_.largest_cluster >= 2;
      // Shallow layers wait for DRAM, not for the L2 cache, so multicasting gains them nothing.
      const bool is_deep = layer_.is_pointwise && layer_.depth_bytes() >= kLeastMulticastDepth;
      if (own == 1 && has_pairs && is_deep) vary_stages(wgmma, plan, turns);
    }
  }

  void vary_stages(Wgmma wgmma, const WgmmaPlan& plan, int64_t turns) {
    const int for_bias_and_barriers = 2048 + 4 * wgmma.tile_filters * layer_.filter_constants();
    const int64_t room =
        shared_limit(device_, wgmma.blocks_per_multiprocessor) - for_bias_and_barriers;
    const auto stages = [](int64_t fit, int64_t items) {
      return static_cast<int>(std::min({fit, items, int64_t{kMostStages}}));
    };
    if (plan.parts <= kMostResidentParts) {
      wgmma.weight_stages = plan.parts;
      wgmma.input_stages =
          stages((room - plan.tile_weight_bytes) / plan.slab_bytes, turns * plan.slabs);
      add(wgmma, turns);
      if (wgmma.input_stages >= std::min<int64_t>(4, turns * plan.slabs)) return;
    }
    // The weights do not all fit, so they are streamed. Both rings prefetch about as many slabs.
    const int64_t slab_weights = int64_t{plan.part_bytes} * (plan.parts / plan.slabs);
    wgmma.input_stages =
        stages(std::max<int64_t>(2, room / (plan.slab_bytes + slab_weights)), turns * plan.slabs);
    wgmma.weight_stages = stages(
        (room - int64_t{wgmma.input_stages} * plan.slab_bytes) / plan.part_bytes, plan.parts - 1);
    if (wgmma.weight_stages >= 3) add(wgmma, turns);
  }

  void add(const Wgmma& wgmma, int64_t turns) {
    const WgmmaPlan plan(layer_, wgmma);
    // The main loop releases a stage only once it has the next, so it needs two.
    if (wgmma.input_stages < std::min<int64_t>(2, turns * plan.slabs)) return;
    if (!plan.has_enough_registers) return;
    found_.push_back(
        {{ConvTactic::kWgmma, to_list(wgmma)}, estimate_cycles(layer_, wgmma, device_)});
  }

  const Geometry& layer_;
  const DeviceInfo& device_;
  std::vector<Candidate> found_;
};

}  // namespace

bool wgmma_can_run(const Geometry& layer) {
  return layer.input.bytes <= 2 && layer.groups == 1 &&
         layer.input.alignment * layer.input.bytes == 16 && layer.channels >= 8 &&
         fits_tma(layer.y) && fits_tma(layer.x);
}

std::vector<Candidate> wgmma_candidates(const Geometry& layer, const DeviceInfo& device) {
  const bool can_run = device.has_wgmma && wgmma_can_run(layer);
  return can_run ? Search(layer, device).run() : std::vector<Candidate>{};
}

}  // namespace besra::cuda::conv
