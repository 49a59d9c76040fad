// The host's side of kernels/mma.cu.
#include "backends/cuda/attention/families.hpp"

namespace besra::cuda::attention {
namespace {

constexpr int kMmaSpareRegisters = 40;
/// What this kernel reaches in a cycle of one multiprocessor, however fast the tensor cores are.
constexpr int kMostMmaProducts = 1024;
/// Programmatic launch spreads the blocks unevenly if a multiprocessor gets more.
constexpr int64_t kMostEarlyBlocks = 16;

struct MmaTiling {
  int query_warps;
  int row_blocks;  ///< Of 16 queries, in each warp.
  int key_groups;
  int tile_keys;
  int starts_early = 0;

  int warps() const { return query_warps * key_groups; }
  int block_queries() const { return 16 * row_blocks * query_warps; }
  int64_t blocks(const AttentionProblem& problem) const {
    return problem.all_heads() * ceil_div(problem.queries, block_queries());
  }
  int steps(const AttentionProblem& problem) const {
    return static_cast<int>(ceil_div(problem.keys, key_groups * tile_keys));
  }
  int registers(const AttentionProblem& problem) const {
    return row_blocks * (problem.padded_depth() + 2 * problem.padded_columns() + 2 * tile_keys) /
               4 +
           kMmaSpareRegisters;
  }
  int shared_bytes(const AttentionProblem& problem) const {
    const int key_pitch = 2 * problem.padded_depth() + 16;
    const int stage = key_groups * tile_keys * (key_pitch + 2 * problem.padded_columns() + 16);
    return std::max(block_queries() * key_pitch + std::min(steps(problem), 2) * stage,
                    query_warps * row_blocks * (key_groups - 1) * share_bytes(problem));
  }
};

double estimate(const AttentionProblem& problem, const DeviceInfo& device,
                const MmaTiling& tiling) {
  const double width = problem.padded_depth() + problem.padded_columns();
  const double own_blocks =
      static_cast<double>(ceil_div(tiling.blocks(problem), device.multiprocessors));
  const double resident = std::min(
      {own_blocks, std::floor(device.shared_bytes_per_block / (tiling.shared_bytes(problem) + 1.0)),
       std::floor(2048.0 / tiling.registers(problem) / tiling.warps())});
  // Of one warp on one tile, with a quarter of the multiprocessor to itself.
  const double multiplying = 64 * width / std::min(device.half_products, kMostMmaProducts);
  const double tile = tiling.tile_keys * (tiling.row_blocks * (multiplying + 3) + width / 32) + 120;
  const double copies = tiling.key_groups * tiling.tile_keys * width / 20;
  const double steps = tiling.steps(problem);
  const double busy = own_blocks * (steps + 0.5) * (tiling.warps() * tile / 4 + copies);
  const double waiting = std::ceil(own_blocks / std::max(resident, 1.0)) *
                         (steps * std::max(1.5 * tile, 700.0) + 1500 + 150 * tiling.key_groups);
  return 2000 + conv::overlapped({busy, waiting, memory_cycles(problem, device)});
}

}  // namespace

std::vector<conv::Candidate> mma_candidates(const AttentionProblem& problem,
                                            const DeviceInfo& device) {
  std::vector<conv::Candidate> candidates;
  const auto consider = [&](MmaTiling tiling) {
    const bool is_wasteful =
        (tiling.block_queries() > 16 && tiling.block_queries() >= 2 * problem.queries) ||
        (tiling.key_groups - 1) * tiling.tile_keys >= problem.keys ||
        tiling.tile_keys >= problem.keys + 16;
    if (is_wasteful || tiling.warps() > 8 || tiling.registers(problem) > 255 ||
        tiling.shared_bytes(problem) >= device.shared_bytes_per_block) {
      return;
    }
    tiling.starts_early = tiling.blocks(problem) <= kMostEarlyBlocks * device.multiprocessors;
    candidates.push_back(
        {{ConvTactic::kMma, conv::to_list(tiling)}, estimate(problem, device, tiling)});
  };
  for (const int query_warps : {1, 2, 4, 7, 8}) {
    for (const int key_groups : {1, 2, 4, 8}) {
      for (const int tile_keys : {16, 32, 48, 64, 112, 128}) {
        consider({query_warps, 1, key_groups, tile_keys});
        consider({query_warps, 2, key_groups, tile_keys});
      }
    }
  }
  return candidates;
}

Launch mma_kernel(const AttentionProblem& problem, const ConvTactic& tactic) {
  const auto tiling = conv::parameters_of<MmaTiling>(tactic);
  return {.kernel = specialize(problem, "mma",
                               {{"kQueryWarps", tiling.query_warps},
                                {"kRowBlocks", tiling.row_blocks},
                                {"kKeyGroups", tiling.key_groups},
                                {"kTileKeys", tiling.tile_keys},
                                {"kCopyBytes", 2 * problem.input_alignment()}}),
          .grid = {tiling.blocks(problem)},
          .block = {32 * tiling.warps()},
          .shared_bytes = tiling.shared_bytes(problem),
          .programmatic = tiling.starts_early != 0};
}

}  // namespace besra::cuda::attention
