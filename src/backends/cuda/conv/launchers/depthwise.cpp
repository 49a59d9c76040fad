// The host's side of kernels/depthwise.cu.

#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::conv {
namespace {

constexpr int kThreads = 128;

/// This many threads of 128 registers each fit on a multiprocessor.
constexpr int64_t kMostSmallThreads = 512;

/// What one thread computes.
struct Depthwise {
  int run;  ///< Of channels.
  int height;
  int width;
  /// A launch bound of one block lets the compiler spend registers on starting all loads at once.
  /// That suits a small layer. With 0 it saves registers, so that more blocks fit.
  int least_blocks = 0;

  int64_t patch(const Geometry& layer) const { return layer.y.span(height) * layer.x.span(width); }
  int64_t blocks(const Geometry& layer) const {
    return ceil_div(layer.batch * ceil_div(layer.y.output, height) *
                        ceil_div(layer.x.output, width) * ceil_div(layer.groups, run),
                    kThreads);
  }
};

double estimate(const Geometry& layer, const Depthwise& tile, const DeviceInfo& device) {
  const double outputs = tile.height * tile.width * tile.run;
  const double patch = static_cast<double>(tile.patch(layer));
  const double pieces = std::max(1, tile.run / layer.input.pixel_alignment);
  const double issued = outputs * (layer.taps() + 7) + patch * (tile.run + 3 * pieces) + 80;
  const double cached = (patch * std::max(4, layer.input.bytes * tile.run) * pieces +
                         (layer.taps() + 1) * 4.0 * tile.run) /
                        2;
  const double warps =
      kThreads / 32.0 * std::ceil(1.0 * tile.blocks(layer) / device.multiprocessors);
  return 1200 + 2 * issued +
         overlapped({warps * issued / 3, warps * cached, memory_cycles(layer, device)});
}

std::vector<Candidate> candidates(const Geometry& layer, const DeviceInfo& device) {
  if (!layer.is_depthwise()) return {};
  std::vector<Candidate> found;
  for (const int run : {1, 2, 4, 8}) {
    for (const auto& [height, width] :
         {std::pair{1, 1}, {1, 2}, {2, 2}, {2, 4}, {4, 2}, {4, 4}, {5, 4}}) {
      Depthwise tile{run, height, width};
      tile.least_blocks =
          tile.blocks(layer) * kThreads <= kMostSmallThreads * device.multiprocessors;
      const int64_t registers = run * (int64_t{layer.taps()} + 3 * height * width / 2);
      if (height * width > 16 && layer.taps() < 25) continue;
      if (run * layer.input.bytes > 16 || registers > 180 || tile.patch(layer) > 200) continue;
      found.push_back({{ConvTactic::kDepthwise, to_list(tile)}, estimate(layer, tile, device)});
    }
  }
  return found;
}

std::vector<std::byte> pack(const Geometry& layer, const ConvTactic& tactic,
                            const Weights& weights) {
  const int64_t padded = round_up(layer.groups, parameters_of<Depthwise>(tactic).run);
  std::vector<float> packed(layer.taps() * padded);
  for (int group = 0; group < layer.groups; ++group) {
    for (int tap = 0; tap < layer.taps(); ++tap) {
      packed[tap * padded + group] = weights.at(group, 0, 0, tap);
    }
  }
  weights.append_constants(packed, 0, layer.groups, static_cast<int>(padded));
  const auto bytes = std::as_bytes(std::span(packed));
  return {bytes.begin(), bytes.end()};
}

std::vector<int> packing(const Geometry& layer, const ConvTactic& tactic) {
  return {static_cast<int>(round_up(layer.groups, parameters_of<Depthwise>(tactic).run))};
}

Launch kernel(const Geometry& layer, const ConvTactic& tactic) {
  const auto tile = parameters_of<Depthwise>(tactic);
  Specialization source(layer.ungrouped());
  source.define({{"kThreads", kThreads},
                 {"kLeastBlocks", tile.least_blocks},
                 {"kRun", tile.run},
                 {"kTileFilters", round_up(layer.groups, tile.run)},
                 {"kTileHeight", tile.height},
                 {"kTileWidth", tile.width}});
  return {.kernel = source.finish("depthwise"), .grid = {tile.blocks(layer)}, .block = {kThreads}};
}

}  // namespace

const Family kDepthwiseFamily{"depthwise", candidates, pack, packing, kernel, address_arguments};

}  // namespace besra::cuda::conv
