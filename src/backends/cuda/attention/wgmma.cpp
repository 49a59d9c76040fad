// The host's side of kernels/wgmma.cu.
#include <numeric>

#include "backends/cuda/attention/families.hpp"
#include "backends/cuda/driver/api.hpp"

namespace besra::cuda::attention {
namespace {

constexpr int kWgmmaSpareRegisters = 28;
constexpr int kBiasRegisters = 16;
constexpr int kLoaderRegisters = 32;
constexpr int kMostKeySlots = 6;
constexpr int kFewestKeySlots = 3;

struct WgmmaTiling {
  int query_groups;
  int key_groups;
  int tile_keys;
  int blocks_per_multiprocessor;
  int key_slots;
  int blocks;

  int warpgroups() const { return query_groups * key_groups; }
};

/// All that follows from a tiling.
struct WgmmaLayout {
  WgmmaLayout(const AttentionProblem& problem, const WgmmaTiling& tiling) {
    const int round = tiling.key_groups * tiling.tile_keys;
    whole_tiles = (problem.keys - 1) / round;
    first_keys = round_up(ceil_div(problem.keys - whole_tiles * round, tiling.key_groups), 16);
    items = problem.all_heads() * ceil_div(problem.queries, 64 * tiling.query_groups);

    const int widest = std::max(problem.padded_depth(), problem.padded_columns());
    query_slots = items > tiling.blocks ? 2 : 1;
    query_slot_bytes = 2 * 64 * tiling.query_groups * problem.padded_depth();
    key_slot_bytes = round_up(2 * tiling.tile_keys * widest, 1024);
    const int key_slots = tiling.key_groups * tiling.key_slots;
    shares_offset = query_slots * query_slot_bytes + key_slots * key_slot_bytes;
    barriers_offset =
        shares_offset + 4 * tiling.query_groups * (tiling.key_groups - 1) * share_bytes(problem);
    shared_bytes = barriers_offset + 16 * (query_slots + key_slots);

    // Only a whole warpgroup of producers can hand its registers to the others.
    const int groups = tiling.warpgroups();
    const bool hands_over = groups > 1 && tiling.blocks_per_multiprocessor == 1;
    warps = 4 * groups + (hands_over ? 4 : tiling.key_groups);
    int available = conv::register_limit(warps, tiling.blocks_per_multiprocessor);
    // One multiplication must fit in what each thread starts with.
    const bool can_compile =
        std::max(tiling.tile_keys, problem.padded_columns()) / 2 + kWgmmaSpareRegisters <=
        available;
    if (hands_over) {
      available = (available * (groups + 1) - kLoaderRegisters) / groups / 8 * 8;
      consumer_registers = available;
    }
    const int needed = tiling.tile_keys / 2 + (whole_tiles > 0 ? tiling.tile_keys / 4 : 0) +
                       problem.padded_columns() / 2 + kWgmmaSpareRegisters +
                       (problem.bias.shape.empty() ? 0 : kBiasRegisters);
    has_enough_registers = can_compile && needed <= available;
  }

  int64_t whole_tiles;  ///< Of each key group, after its first.
  int64_t first_keys;
  int64_t items;
  int64_t query_slots;
  int64_t query_slot_bytes;
  int64_t key_slot_bytes;
  int64_t shares_offset;
  int64_t barriers_offset;
  int64_t shared_bytes;
  int warps;
  int consumer_registers = 0;
  bool has_enough_registers;
};

/// The halves in one row of the swizzle.
int chunk_of(int padded_width) { return std::gcd(padded_width, 64); }

double estimate(const AttentionProblem& problem, const DeviceInfo& device,
                const WgmmaTiling& tiling) {
  const WgmmaLayout layout(problem, tiling);
  const auto keys = static_cast<double>(layout.whole_tiles * tiling.tile_keys + layout.first_keys);
  const auto tiles = static_cast<double>(layout.whole_tiles + 1);
  // What a warpgroup's keys take on the tensor cores, and on the units that exponentiate.
  const double width = problem.padded_depth() + problem.padded_columns();
  const double products = keys * width / 32;
  const double softmax = keys * (problem.bias.shape.empty() ? 4 : 7);
  const double busy = 1.2 * conv::overlapped({products, softmax}) + 50 * tiles + 400;
  const double alone = 0.7 * products + 1.3 * softmax + 200 * tiles + 700 + 250 * tiling.key_groups;
  const double loads = keys * tiling.key_groups * width / 20;

  // A warpgroup that has no queries costs nothing, which counts if every block gets its share of
  // those.
  const auto rounds = static_cast<double>(ceil_div(layout.items, tiling.blocks));
  const int64_t query_blocks = ceil_div(problem.queries, 64);
  const int64_t query_tiles = ceil_div(query_blocks, tiling.query_groups);
  const bool is_shared = rounds >= 4 && std::gcd(query_tiles, tiling.blocks) == 1;
  const double used = is_shared
                          ? static_cast<double>(query_blocks) / static_cast<double>(query_tiles)
                          : tiling.query_groups;
  const auto own_items = static_cast<double>(ceil_div(layout.items, device.multiprocessors));
  // Two warpgroups cannot keep both kinds of unit busy.
  const double idle = tiling.warpgroups() * tiling.blocks_per_multiprocessor < 3 ? 1.1 : 1;
  return 3500 +
         conv::overlapped({own_items * used * tiling.key_groups * busy * idle, rounds * alone,
                           own_items * loads, memory_cycles(problem, device)});
}

/// "%0,%1…" and the operands for the sums `d`. An asm statement must list each, which no template
/// can do.
std::pair<std::string, std::string> list_sums(int64_t width) {
  std::vector<std::string> places;
  std::vector<std::string> operands;
  for (int index = 0; index < width / 2; ++index) {
    places.push_back(fmt::format("%{}", index));
    operands.push_back(fmt::format("\"+f\"(d[{}][{}])", index / 4, index % 4));
  }
  return {fmt::to_string(fmt::join(places, ",")), fmt::to_string(fmt::join(operands, ","))};
}

std::string multiply_keys_code(int64_t keys) {
  const auto [places, operands] = list_sums(keys);
  return fmt::format(
      R"(__forceinline__ void multiply_keys(float (&d)[{}][4], u64 queries, u64 keys, bool starts) {{
  asm volatile("{{ .reg .pred adds; setp.eq.s32 adds, %{}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{}k16.f32.f16.f16 {{{}}}, %{}, %{}, adds, 1, 1, 0, 0; }}"
      : {} : "l"(queries), "l"(keys), "r"(int{{starts}}));
}}
)",
      keys / 8, keys / 2 + 2, keys, places, keys / 2, keys / 2 + 1, operands);
}

std::string multiply_values_code(int64_t columns) {
  const auto [places, operands] = list_sums(columns);
  const int64_t next = columns / 2;
  return fmt::format(
      R"(__forceinline__ void multiply_values(float (&d)[{}][4], const u32 (&a)[4], u64 values) {{
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n{}k16.f32.f16.f16 {{{}}}, {{%{},%{},%{},%{}}}, %{}, 1, 1, 1, 1;"
      : {} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(values));
}}
)",
      columns / 8, columns, places, next, next + 1, next + 2, next + 3, next + 4, operands);
}

/// Describes an operand to the TMA by column, head, row and window, so that it reads zeros past
/// the end of a head or a window.
CUtensorMap map_rows(const AttentionProblem& problem, Address address, int64_t row_stride,
                     int64_t rows, int width, int box_rows) {
  const auto offsets = [](auto... values) {
    return std::array{static_cast<cuuint64_t>(values)...};
  };
  const auto chunk = static_cast<cuuint32_t>(chunk_of(static_cast<int>(round_up(width, 16))));
  const auto extents = offsets(width, problem.attention.heads, rows, problem.all_windows());
  const auto strides = offsets(2 * width, 2 * row_stride, 2 * row_stride * rows);
  const std::array<cuuint32_t, 4> box{chunk, 1, static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = chunk == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : chunk == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                   : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map{};
  BESRA_CU(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 4,
           as_pointer<void>(address), extents.data(), strides.data(), box.data(), steps.data(),
           CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

}  // namespace

std::vector<conv::Candidate> wgmma_candidates(const AttentionProblem& problem,
                                              const DeviceInfo& device) {
  if (!device.has_wgmma || !problem.attention.order.empty() || problem.input_alignment() < 8 ||
      problem.padded_columns() > 256) {
    return {};
  }
  std::vector<conv::Candidate> candidates;
  const auto consider = [&](WgmmaTiling tiling) {
    const int64_t items = problem.all_heads() * ceil_div(problem.queries, 64 * tiling.query_groups);
    const int crowding = tiling.blocks_per_multiprocessor;
    if (items <= int64_t{device.multiprocessors} * (crowding - 1)) return;
    tiling.blocks = static_cast<int>(std::min(items, int64_t{device.multiprocessors} * crowding));
    for (; tiling.key_slots >= kFewestKeySlots; --tiling.key_slots) {
      const WgmmaLayout layout(problem, tiling);
      if (!layout.has_enough_registers) return;
      if (layout.shared_bytes > conv::shared_limit(device, crowding)) continue;
      candidates.push_back({{ConvTactic::kWgmma,
                             {tiling.query_groups, tiling.key_groups, tiling.tile_keys, crowding,
                              tiling.key_slots, tiling.blocks}},
                            estimate(problem, device, tiling)});
      return;
    }
  };
  for (int query_groups = 1; query_groups <= 4; ++query_groups) {
    if (64 * (query_groups - 1) >= problem.queries) break;
    for (int key_groups = 1; query_groups * key_groups <= 4; ++key_groups) {
      if (64 * (key_groups - 1) >= problem.keys) break;
      const int64_t share = round_up(ceil_div(problem.keys, key_groups), 16);
      for (int tile = 16; tile <= std::min<int64_t>(share, 208); tile += 16) {
        if ((tile < 64 || tile > 160) && tile != share) continue;
        for (int crowding = 1; crowding * query_groups * key_groups <= 4; ++crowding) {
          consider({query_groups, key_groups, tile, crowding, kMostKeySlots, 0});
        }
      }
    }
  }
  return candidates;
}

Launch wgmma_kernel(const AttentionProblem& problem, const ConvTactic& tactic) {
  const auto tiling = conv::parameters_of<WgmmaTiling>(tactic);
  const WgmmaLayout layout(problem, tiling);
  std::string code =
      multiply_keys_code(tiling.tile_keys) + multiply_values_code(problem.padded_columns());
  if (layout.first_keys != tiling.tile_keys) code += multiply_keys_code(layout.first_keys);
  return {.kernel = specialize(problem, "wgmma",
                               {{"kQueryGroups", tiling.query_groups},
                                {"kKeyGroups", tiling.key_groups},
                                {"kTileKeys", tiling.tile_keys},
                                {"kFirstKeys", layout.first_keys},
                                {"kWholeTiles", layout.whole_tiles},
                                {"kDepthChunk", chunk_of(problem.padded_depth())},
                                {"kColumnChunk", chunk_of(problem.padded_columns())},
                                {"kQuerySlots", layout.query_slots},
                                {"kQuerySlotBytes", layout.query_slot_bytes},
                                {"kKeySlots", tiling.key_slots},
                                {"kKeySlotBytes", layout.key_slot_bytes},
                                {"kSharesOffset", layout.shares_offset},
                                {"kBarriersOffset", layout.barriers_offset},
                                {"kThreads", 32 * layout.warps},
                                {"kBlocksPerMultiprocessor", tiling.blocks_per_multiprocessor},
                                {"kConsumerRegisters", layout.consumer_registers},
                                {"kProducerRegisters", kLoaderRegisters}},
                               code),
          .grid = {tiling.blocks},
          .block = {32 * layout.warps},
          .shared_bytes = static_cast<int>(layout.shared_bytes),
          // An early start can crowd blocks onto few multiprocessors, unless each fills one.
          .programmatic = tiling.blocks_per_multiprocessor == 1};
}

Arguments wgmma_arguments(const AttentionProblem& problem, const ConvTactic& tactic,
                          const AttentionAddresses& addresses) {
  const auto tiling = conv::parameters_of<WgmmaTiling>(tactic);
  const std::array maps{map_rows(problem, addresses.queries, problem.query.row_stride,
                                 problem.queries, problem.depth, 64 * tiling.query_groups),
                        map_rows(problem, addresses.keys, problem.key.row_stride, problem.keys,
                                 problem.depth, tiling.tile_keys),
                        map_rows(problem, addresses.values, problem.value.row_stride, problem.keys,
                                 problem.columns, tiling.tile_keys)};
  return Arguments::of(maps, addresses);
}

}  // namespace besra::cuda::attention
