// Which instances of the mma.sync kernels are worth a try, and a guess at the time of each.

#include <set>

#include "backends/cuda/conv/launchers/mma.hpp"
#include "backends/cuda/conv/tuning/costs.hpp"

namespace besra::cuda::conv {
namespace {

// Bounds on the unrolled code, which keep a compilation well under a second.
constexpr int kMostMultiplications = 600;
constexpr int kMostLoadPasses = 48;
constexpr int kAddressRegisters = 36;

/// Picks the tile that costs the least arithmetic and loading. False if half the rows would do.
bool shape_tile(const Geometry& layer, Mma& mma, bool may_stack) {
  const Units units(layer);
  const int rows = 16 * mma.fragments_m * mma.warps_m;
  double best = INFINITY;
  for (const int stacks : {0, 1}) {
    if (stacks != 0 && (!may_stack || layer.batch == 1)) continue;
    const int64_t all_rows = tiled_rows(layer, {.stacks_images = stacks});
    for (int width = std::min(rows, layer.x.output); width >= 1; --width) {
      const int64_t tiles_y = ceil_div(all_rows, rows / width);
      const int height = static_cast<int>(ceil_div(all_rows, tiles_y));
      const double patch = 1.0 * units.rows.extent(height) * (units.columns.extent(width) + 0.5) /
                           (units.rows.stride * units.columns.stride);
      // A wide kernel spends little on loading, and a stack costs some arithmetic on addresses.
      const double cost = (stacks != 0 ? 1.02 : layer.batch) * tiles_y *
                          ceil_div(layer.x.output, width) * ((may_stack ? 6 : 2) * rows + patch);
      if (cost >= best) continue;
      best = cost;
      mma.tile_height = height;
      mma.tile_width = width;
      mma.stacks_images = stacks;
    }
  }
  return rows == 16 || 2 * mma.tile_height * mma.tile_width > rows;
}

bool wastes_filters(const Geometry& layer, const Mma& mma) {
  return 6 * round_up(layer.filters, mma.tile_filters()) > 7 * round_up(layer.filters, 8);
}

/// How many blocks a multiprocessor can hold. None if the kernel's code would be too long.
int capacity(const Mma& mma, const MmaPlan& plan, const DeviceInfo& device) {
  if (int64_t{plan.depth_steps} * mma.fragments_m * mma.fragments_n > kMostMultiplications ||
      plan.load_passes > kMostLoadPasses) {
    return 0;
  }
  const int registers = plan.registers(mma, device) + kAddressRegisters;
  const int most_warps = std::min(48, device.threads_per_multiprocessor / 32);
  int blocks = std::min(8, most_warps / mma.warps());
  while (blocks > 0 && (registers > register_limit(mma.warps(), blocks) ||
                        plan.shared_bytes > shared_limit(device, blocks))) {
    --blocks;
  }
  return blocks;
}

class Search {
 public:
  Search(const Geometry& layer, const DeviceInfo& device)
      : layer_(layer), device_(device), units_(layer) {}

  std::vector<Candidate> run() && {
    Mma mma{};
    for (const int fragments_m : {1, 2, 4}) {
      for (const int warps_m : {1, 2, 3, 4, 5, 8}) {
        mma.fragments_m = fragments_m;
        mma.warps_m = warps_m;
        if (shape_tile(layer_, mma, false)) vary_filters(mma);
      }
    }
    return std::move(found_);
  }

 private:
  void vary_filters(Mma mma) {
    for (const int fragments_n : {1, 2, 3, 4, 5, 6, 8, 10}) {
      for (const int warps_n : {1, 2, 4}) {
        mma.fragments_n = fragments_n;
        mma.warps_n = warps_n;
        if (!wastes_filters(layer_, mma) && mma.fragments_m * fragments_n <= 32) vary_split(mma);
      }
    }
  }

  void vary_split(Mma mma) {
    // Split-K is for layers that would otherwise leave multiprocessors idle.
    const int64_t outputs = layer_.output_pixels() * layer_.groups * layer_.filters;
    const bool is_small = outputs <= int64_t{8192} * device_.multiprocessors;
    for (const int ranks : {1, 2, 4, 8}) {
      for (const int warps_k : {1, 2, 3, 4, 5, 6, 8, 16}) {
        mma.ranks = ranks;
        mma.warps_k = warps_k;
        if (ranks > device_.largest_cluster) continue;
        if (mma.slices() > 1 && (!is_small || 2 * mma.slices() > units_.in_pixel)) continue;
        if (mma.warps() >= 2 - (outputs < 1024) && mma.warps() <= 16) vary_chunks(mma);
      }
    }
  }

  void vary_chunks(Mma mma) {
    const int whole = static_cast<int>(ceil_div(units_.in_pixel, mma.slices()));
    for (const int slice_units : std::set{whole, 2, 4, 8}) {
      if (slice_units > whole || (slice_units < whole && slice_units * layer_.taps() < 8)) continue;
      mma.slice_units = slice_units;
      if (4 * round_up(units_.in_pixel, mma.slices() * slice_units) > 5 * units_.in_pixel + 4)
        continue;
      for (const int stages : {1, 2, 3, 4}) {
        if (stages > 1 && !device_.has_async_copy) continue;
        mma.stages = stages;
        mma.keeps_weights = 0;
        vary_grid(mma);
        mma.keeps_weights = 1;
        if (slice_units == whole) vary_grid(mma);
      }
    }
  }

  void vary_grid(Mma mma) {
    const MmaPlan plan(layer_, mma);
    const int fit = capacity(mma, plan, device_);
    for (const int share : {fit, fit / 2}) {
      const int64_t room = int64_t{share} * device_.multiprocessors / plan.block_columns;
      if (share == 0 || (share < fit && room >= plan.tiles)) continue;
      const int64_t turns = ceil_div(plan.tiles, std::max<int64_t>(room, 1));
      if (mma.stages > turns * plan.chunks || (mma.ranks > 1 && turns > 1)) continue;
      mma.workers = static_cast<int>(std::clamp<int64_t>(room, 1, plan.tiles));
      // Leave room for as many blocks of the next kernel, which can then fetch its weights.
      const int64_t wanted =
          2 * ceil_div(mma.workers * plan.block_columns, device_.multiprocessors);
      mma.blocks_per_multiprocessor = static_cast<int>(std::min<int64_t>(fit, wanted));
      found_.push_back({{ConvTactic::kMma, to_list(mma)}, estimate_cycles(layer_, mma, device_)});
    }
  }

  const Geometry& layer_;
  const DeviceInfo& device_;
  Units units_;
  std::vector<Candidate> found_;
};

class WideSearch {
 public:
  WideSearch(const Geometry& layer, const DeviceInfo& device) : layer_(layer), device_(device) {}

  std::vector<Candidate> run() && {
    Mma mma{.warps_k = 1, .ranks = 1};
    for (const int fragments_m : {2, 3, 4, 5}) {
      for (const int warps_m : {1, 2, 4, 8}) {
        mma.fragments_m = fragments_m;
        mma.warps_m = warps_m;
        if (shape_tile(layer_, mma, true)) vary_filters(mma);
      }
    }
    return std::move(found_);
  }

 private:
  void vary_filters(Mma mma) {
    for (const int fragments_n : {2, 4, 5, 6, 8, 10}) {
      for (const int warps_n : {1, 2, 4}) {
        mma.fragments_n = fragments_n;
        mma.warps_n = warps_n;
        const bool fills_quarters = mma.warps() == 4 || mma.warps() == 8;
        if (fills_quarters && !wastes_filters(layer_, mma) && mma.fragments_m * fragments_n <= 32)
          vary_parts(mma);
      }
    }
  }

  void vary_parts(Mma mma) {
    const int units = layer_.depth_bytes() / 16;
    for (const int slice_units : {2, 4, 8, 16}) {
      mma.slice_units = slice_units;
      if (8 * round_up(units, slice_units) > 9 * units + 8) continue;
      for (const int part_taps : std::set{1, layer_.x.taps, layer_.taps()}) {
        mma.part_steps = part_taps * slice_units / 2;
        if (mma.part_steps < 2) continue;
        for (const int stages : {2, 3, 4, 6}) {
          // Without cp.async, a copy ends in the part that starts it.
          if (stages > 2 && !device_.has_async_copy) continue;
          mma.stages = stages;
          mma.keeps_weights = 0;
          if (slice_units < units || part_taps < layer_.taps()) add(mma);
          mma.keeps_weights = 1;
          if (part_taps == layer_.taps()) add(mma);
        }
      }
    }
  }

  void add(Mma mma) {
    const MmaPlan plan(layer_, mma);
    const int64_t fit =
        std::min({int64_t{capacity(mma, plan, device_)}, int64_t{16 / mma.warps()},
                  ceil_div(plan.tiles * plan.block_columns, device_.multiprocessors)});
    if (fit == 0) return;
    mma.blocks_per_multiprocessor = static_cast<int>(fit);
    mma.workers = static_cast<int>(
        std::clamp<int64_t>(fit * device_.multiprocessors / plan.block_columns, 1, plan.tiles));
    const int64_t turns = ceil_div(plan.tiles, mma.workers);
    if (mma.stages > std::max<int64_t>(2, turns * plan.chunks * plan.parts)) return;
    if (mma.keeps_weights != 0 && turns == 1 && plan.chunks > 1) return;
    found_.push_back({{ConvTactic::kWide, to_list(mma)}, estimate_cycles(layer_, mma, device_)});
  }

  const Geometry& layer_;
  const DeviceInfo& device_;
  std::vector<Candidate> found_;
};

}  // namespace

std::vector<Candidate> wide_candidates(const Geometry& layer, const DeviceInfo& device) {
  const bool has_whole_units = layer.input.bytes <= 2 && layer.depth_bytes() % 16 == 0 &&
                               layer.input.alignment * layer.input.bytes == 16;
  // wgmma is faster wherever it runs.
  if (!has_whole_units || layer.taps() > 1024 || (device.has_wgmma && layer.groups == 1)) return {};
  return WideSearch(layer, device).run();
}

std::vector<Candidate> mma_candidates(const Geometry& layer, const DeviceInfo& device) {
  const bool has_words = !layer.is_quantized() || layer.input.alignment >= 4;
  if (layer.input.bytes > 2 || !has_words || layer.is_depthwise() || layer.taps() > 1024) return {};
  return Search(layer, device).run();
}

}  // namespace besra::cuda::conv
