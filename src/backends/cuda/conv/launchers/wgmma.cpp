#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::conv {
namespace {

constexpr int kAddressRegisters = 30;

std::vector<std::byte> pack(const Geometry& layer, const ConvTactic& tactic,
                            const Weights& weights) {
  const auto wgmma = parameters_of<Wgmma>(tactic);
  const std::vector<std::uint16_t> packed =
      pack_wgmma_weights(layer, wgmma, weights, run_fragments(layer, wgmma.tile_filters));
  return after_bias(layer, weights, wgmma.tile_filters, std::as_bytes(std::span(packed)));
}

std::vector<int> packing(const Geometry& layer, const ConvTactic& tactic) {
  const auto wgmma = parameters_of<Wgmma>(tactic);
  return {wgmma.tile_filters, wgmma.chunk_bytes, run_fragments(layer, wgmma.tile_filters)};
}

Launch kernel(const Geometry& layer, const ConvTactic& tactic) {
  const auto wgmma = parameters_of<Wgmma>(tactic);
  const WgmmaPlan plan(layer, wgmma);
  Specialization source = wgmma_source(layer, wgmma, plan);
  source.define({{"kBiasBytes", bias_bytes(layer, wgmma.tile_filters)}, {"kLaterParts", 0}});
  return {.kernel = source.finish("wgmma"),
          .grid = {plan.filter_tiles, wgmma.workers},
          .block = {plan.threads},
          .cluster = {wgmma.multicasts != 0 ? 2 : 1},
          .shared_bytes = static_cast<int>(plan.shared_bytes),
          // An early start can crowd blocks onto few multiprocessors, unless each fills one.
          .programmatic = wgmma.blocks_per_multiprocessor == 1};
}

Arguments arguments(const Geometry& layer, const ConvTactic& tactic, const ConvAddresses& addresses,
                    ConvOrder order) {
  return Arguments::of(map_wgmma_input(layer, parameters_of<Wgmma>(tactic), addresses.input),
                       addresses.output, addresses.residual, addresses.weights,
                       static_cast<int>(order), addresses.alarms);
}

}  // namespace

std::vector<std::uint16_t> pack_wgmma_weights(const Geometry& layer, const Wgmma& wgmma,
                                              const Weights& weights, int run) {
  const WgmmaPlan plan(layer, wgmma);
  std::vector<std::uint16_t> packed;
  packed.reserve(plan.filter_tiles * plan.tile_weight_bytes / 2);
  std::vector<int> filters(wgmma.tile_filters);
  for (int first = 0; first < layer.filters; first += wgmma.tile_filters) {
    for (int column = 0; column < wgmma.tile_filters; ++column) {
      filters[column] = first + filter_of_column(column, wgmma.tile_filters / 8, run);
    }
    for (int chunk = 0; chunk < layer.depth_bytes(); chunk += wgmma.chunk_bytes) {
      const int end = std::min(chunk + wgmma.chunk_bytes, layer.depth_bytes());
      for (int tap = 0; tap < layer.taps(); ++tap) {
        for (int byte = chunk; byte < end; byte += 32) {
          pack_wgmma_step(packed, wgmma.tile_filters, [&](int row, int index) {
            return weights.bits_at(0, filters[row], byte + 2 * index, tap);
          });
        }
      }
    }
  }
  return packed;
}

Specialization wgmma_source(const Geometry& layer, const Wgmma& wgmma, const WgmmaPlan& plan) {
  Specialization source(layer);
  source.define({{"kPatches", wgmma.patches},
                 {"kPointwise", layer.is_pointwise},
                 {"kTileFilters", wgmma.tile_filters},
                 {"kRunFragments", run_fragments(layer, wgmma.tile_filters)},
                 {"kWarpgroupBlocks", wgmma.warpgroup_blocks},
                 {"kConsumerWarpgroups", wgmma.consumer_warpgroups},
                 {"kConsumers", wgmma.consumers},
                 {"kChunkBytes", wgmma.chunk_bytes},
                 {"kPartTaps", wgmma.part_taps},
                 {"kInputStages", wgmma.input_stages},
                 {"kWeightStages", wgmma.weight_stages},
                 {"kWorkers", wgmma.workers},
                 {"kBlocksPerMultiprocessor", wgmma.blocks_per_multiprocessor},
                 {"kSharesInput", wgmma.multicasts},
                 {"kTiles", plan.tiles},
                 {"kPatchRows", plan.patch_rows},
                 {"kPatchColumns", plan.patch_columns},
                 {"kPhases", plan.phases},
                 {"kBlockBytes", plan.block_bytes},
                 {"kWeightsOffset", plan.weights_offset},
                 {"kBiasOffset", plan.bias_offset},
                 {"kBarriersOffset", plan.barriers_offset},
                 {"kThreads", plan.threads},
                 {"kConsumerRegisters", plan.consumer_registers},
                 {"kProducerRegisters", plan.producer_registers},
                 {"kResident", plan.resident},
                 {"kStageBytes", plan.stage_bytes}});
  source.append(wgmma_code("multiply_block", wgmma.tile_filters, layer.is_quantized(), false));
  return source;
}

// The TMA's axes go from the channels outwards.
CUtensorMap map_wgmma_input(const Geometry& layer, const Wgmma& wgmma, Address address) {
  const auto sizes = [](auto... values) { return std::array{static_cast<cuuint32_t>(values)...}; };
  const auto offsets = [](auto... values) {
    return std::array{static_cast<cuuint64_t>(values)...};
  };
  const Axis& x = layer.x;
  const Axis& y = layer.y;
  const int64_t pixel = layer.input.bytes * layer.input.stride;
  const int channels = wgmma.chunk_bytes / layer.input.bytes;
  const CUtensorMapDataType type =
      layer.is_quantized() ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  const auto extents = offsets(layer.channels, x.input, y.input, layer.batch);
  const auto strides = offsets(pixel, pixel * x.input, pixel * x.input * y.input);
  const CUtensorMapSwizzle swizzle = wgmma.chunk_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : wgmma.chunk_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                               : CU_TENSOR_MAP_SWIZZLE_32B;
  // Fetching ahead would waste bandwidth on the neighbours of a narrow slice.
  const CUtensorMapL2promotion promotion =
      layer.input.stride == layer.channels || layer.depth_bytes() % 128 == 0
          ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
          : CU_TENSOR_MAP_L2_PROMOTION_NONE;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a device address as a pointer.
  void* const start = reinterpret_cast<void*>(address);

  CUtensorMap map{};
  if (wgmma.patches != 0 || layer.is_pointwise) {
    const WgmmaPlan plan(layer, wgmma);
    const int rows = (wgmma.multicasts != 0 ? 32 : 64) * wgmma.tile_blocks();
    const auto box = layer.is_pointwise
                         ? sizes(channels, rows, 1, 1)
                         : sizes(channels, plan.patch_columns * x.stride, plan.patch_rows, 1);
    BESRA_CU(cuTensorMapEncodeTiled, &map, type, 4, start, extents.data(), strides.data(),
             box.data(), sizes(1, x.stride, 1, 1).data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    // The corners of the first and the last window, from the first and the last pixel.
    const std::array first{-x.pad, -y.pad};
    const std::array last{x.last_corner(), y.last_corner()};
    BESRA_CU(cuTensorMapEncodeIm2col, &map, type, 4, start, extents.data(), strides.data(),
             first.data(), last.data(), channels, 64 * wgmma.tile_blocks(),
             sizes(1, x.stride, y.stride, 1).data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return map;
}

std::string wgmma_code(std::string_view name, int filters, bool is_quantized, bool holds_a,
                       bool adds) {
  const int count = filters / 2;
  std::vector<std::string> places;
  std::vector<std::string> operands;
  for (int index = 0; index < count; ++index) {
    places.push_back(fmt::format("%{}", index));
    operands.push_back(fmt::format("\"{}{}\"(d[{}][{}])", adds ? '+' : '=',
                                   is_quantized ? 'r' : 'f', index / 4, index % 4));
  }
  const std::string a_places =
      holds_a ? fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5)
              : fmt::format("{{%{},%{}}}", count + 2, count + 3);
  return fmt::format(
      R"(inline void {}({} (&d)[{}][4], {}, unsigned b_start, unsigned b_rows) {{
  asm volatile("{{ .reg .b64 a, b; mov.b64 b, {{%{},%{}}}; {}"
               "wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, b, {:d}{}; }}"
               : {} : "r"(b_start), "r"(b_rows), {});
}}
)",
      name, is_quantized ? "int" : "float", filters / 8,
      holds_a ? "const unsigned (&a)[4]" : "unsigned a_start, unsigned a_rows", count, count + 1,
      holds_a ? "" : fmt::format("mov.b64 a, {};", a_places), filters,
      is_quantized ? "k32.s32.s8.s8" : "k16.f32.f16.f16", fmt::join(places, ","),
      holds_a ? a_places : "a", adds,
      is_quantized ? ""
      : holds_a    ? ", 1, 1, 0"
                   : ", 1, 1, 0, 0",
      fmt::join(operands, ","),
      holds_a ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("r"(a_start), "r"(a_rows))");
}

WgmmaPlan::WgmmaPlan(const Geometry& layer, const Wgmma& wgmma) {
  const bool patches = wgmma.patches != 0;
  const int64_t blocks =
      patches ? layer.batch * ceil_div(layer.y.output, 8) * ceil_div(layer.x.output, 8)
              : ceil_div(layer.output_pixels(), 64);
  tiles = ceil_div(blocks, wgmma.tile_blocks());
  filter_tiles = static_cast<int>(ceil_div(layer.filters, wgmma.tile_filters));
  const int chunks = static_cast<int>(ceil_div(layer.depth_bytes(), wgmma.chunk_bytes));
  slabs = patches ? chunks : chunks * layer.taps();
  parts = chunks * layer.taps() / wgmma.part_taps;

  patch_rows = static_cast<int>(layer.y.span(8));
  patch_columns = static_cast<int>(ceil_div(layer.x.span(8), layer.x.stride));
  phases = static_cast<int>(std::min<int64_t>(layer.x.stride, layer.x.span(1)));
  block_pixels = patches ? phases * patch_rows * patch_columns : 64;
  // Each copy starts where the swizzle's pattern of eight rows does.
  block_bytes = wgmma.chunk_bytes *
                (patches ? phases * static_cast<int>(round_up(patch_rows * patch_columns, 8)) : 64);
  slab_bytes = wgmma.tile_blocks() * block_bytes;
  part_bytes = wgmma.part_taps * wgmma.tile_filters * wgmma.chunk_bytes;
  tile_weight_bytes = round_up(layer.depth_bytes(), 32) * layer.taps() * wgmma.tile_filters;
  resident = wgmma.weight_stages == parts;
  stage_bytes = part_bytes;
  place_in_shared(wgmma, tile_weight_bytes, 4 * layer.filter_constants() * wgmma.tile_filters);

  const int sums = wgmma.warpgroup_blocks * wgmma.tile_filters / 2;
  const int residual = layer.has_residual() ? sums * layer.residual.bytes / 4 : 0;
  const int moments = layer.norm_epsilon ? 4 * wgmma.warpgroup_blocks + 4 : 0;
  share_registers(layer, wgmma,
                  sums + residual + moments + 2 * wgmma.warpgroup_blocks + kAddressRegisters,
                  wgmma.tile_filters);
}

void WgmmaPlan::place_in_shared(const Wgmma& wgmma, int64_t weight_bytes, int constant_bytes) {
  weights_offset = int64_t{wgmma.input_stages} * slab_bytes;
  bias_offset =
      weights_offset + (resident ? weight_bytes : int64_t{wgmma.weight_stages} * stage_bytes);
  barriers_offset = bias_offset + constant_bytes;
  shared_bytes =
      barriers_offset + 16 * (wgmma.input_stages + wgmma.weight_stages + wgmma.consumers);
}

// There are two producer warps. If the consumers need more than an even share of the registers,
// the producers are a whole warpgroup, since only that can give registers up.
void WgmmaPlan::share_registers(const Geometry& layer, const Wgmma& wgmma, int needed, int widest) {
  const int groups = wgmma.warpgroups();
  int available = register_limit(4 * groups + 2, wgmma.blocks_per_multiprocessor);
  // Whatever is handed over later, one multiplication must fit in what each thread starts with.
  const bool can_compile = widest / 2 + kAddressRegisters <= available;
  threads = 128 * groups + 64;
  consumer_registers = 0;
  producer_registers = layer.is_pointwise ? 24 : 40;
  if (needed > available && groups > 1 && wgmma.blocks_per_multiprocessor == 1) {
    available = (available * (groups + 1) - producer_registers) / groups / 8 * 8;
    threads = 128 * (groups + 1);
    consumer_registers = available;
  }
  has_enough_registers = can_compile && needed <= available;
}

const Family kWgmmaFamily{"wgmma", wgmma_candidates, pack, packing, kernel, arguments};

}  // namespace besra::cuda::conv
