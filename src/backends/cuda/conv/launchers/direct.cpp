// The host's side of kernels/direct.cu.

#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::conv {
namespace {

constexpr int kSlabDepth = 16;

struct Direct {
  int threads_m;
  int threads_n;
  int thread_pixels;
  int thread_runs;  ///< Of four filters.

  int tile_pixels() const { return threads_m * thread_pixels; }
  int tile_filters() const { return threads_n * thread_runs * 4; }
  int64_t blocks(const Geometry& layer) const {
    return ceil_div(layer.output_pixels(), tile_pixels()) * layer.groups *
           ceil_div(layer.filters, tile_filters());
  }
};

constexpr Direct kTiles[] = {{16, 16, 8, 2}, {16, 8, 8, 2}, {16, 16, 4, 2}, {16, 16, 4, 1},
                             {16, 8, 8, 1},  {16, 8, 4, 1}, {32, 4, 4, 1},  {16, 8, 2, 1},
                             {32, 4, 2, 1},  {16, 4, 1, 1}, {64, 2, 2, 1},  {16, 8, 1, 1}};

int slab_count(const Geometry& layer) {
  return static_cast<int>(ceil_div(int64_t{layer.taps()} * layer.channels, kSlabDepth));
}

double estimate(const Geometry& layer, const Direct& tile, const DeviceInfo& device) {
  const double warps = tile.threads_m * tile.threads_n / 32.0;
  const double blocks = std::ceil(1.0 * tile.blocks(layer) / device.multiprocessors);
  const double loads = kSlabDepth * tile.tile_pixels() / (32 * warps);
  const double issued = kSlabDepth * (4 * tile.thread_pixels + 3) * tile.thread_runs +
                        loads * (layer.channels % 4 == 0 ? 8 : 24) + 40;
  const double shared = kSlabDepth * warps * (1 + tile.thread_pixels / 4.0 + 2 * tile.thread_runs);
  return 3000 + slab_count(layer) * overlapped({blocks * warps * issued / 3.4, blocks * shared,
                                                std::max(700.0, 2 * issued)});
}

std::vector<Candidate> candidates(const Geometry& layer, const DeviceInfo& device) {
  std::vector<Candidate> found;
  for (const Direct& tile : kTiles) {
    // Many narrow groups would leave most of each tile empty.
    if (layer.groups > 1 && tile.tile_filters() > 4 * layer.filters) continue;
    found.push_back({{ConvTactic::kDirect, to_list(tile)},
                     estimate(layer, tile, device) + memory_cycles(layer, device)});
  }
  return found;
}

std::vector<std::byte> pack(const Geometry& layer, const ConvTactic& tactic,
                            const Weights& weights) {
  const int tile_filters = parameters_of<Direct>(tactic).tile_filters();
  std::vector<float> packed;
  for (int group = 0; group < layer.groups; ++group) {
    for (int first = 0; first < layer.filters; first += tile_filters) {
      for (int depth = 0; depth < slab_count(layer) * kSlabDepth; ++depth) {
        for (int filter = first; filter < first + tile_filters; ++filter) {
          packed.push_back(
              weights.at(group, filter, depth % layer.channels, depth / layer.channels));
        }
      }
    }
  }
  return after_bias(layer, weights, tile_filters, std::as_bytes(std::span(packed)));
}

std::vector<int> packing(const Geometry& /*layer*/, const ConvTactic& tactic) {
  return {parameters_of<Direct>(tactic).tile_filters()};
}

Launch kernel(const Geometry& layer, const ConvTactic& tactic) {
  const auto tile = parameters_of<Direct>(tactic);
  Specialization source(layer);
  source.define({{"kThreadsM", tile.threads_m},
                 {"kThreadsN", tile.threads_n},
                 {"kTileFilters", tile.tile_filters()},
                 {"kThreadPixels", tile.thread_pixels},
                 {"kThreadRuns", tile.thread_runs},
                 {"kSlabDepth", kSlabDepth},
                 {"kBiasBytes", bias_bytes(layer, tile.tile_filters())}});
  return {.kernel = source.finish("direct"),
          .grid = {tile.blocks(layer)},
          .block = {tile.threads_m * tile.threads_n}};
}

}  // namespace

const Family kDirectFamily{"direct", candidates, pack, packing, kernel, address_arguments};

}  // namespace besra::cuda::conv
