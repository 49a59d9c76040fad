#include "backends/cuda/chain/stem.hpp"

#include <set>

#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::chain {
namespace {

/// The most registers to spend on the first layer's weights.
constexpr int kMostHeldWords = 32;

/// Which filter a column of the accumulators stands for.
int filter_at(const conv::Geometry& layer, int fragments, int column) {
  return conv::filter_of_column(column, fragments, 8 / layer.output.bytes);
}

/// The weight for a half of a lane's word in a group: see load_window_word().
std::uint16_t window_weight(const conv::Geometry& layer, const StemPlan& plan,
                            const conv::Weights& weights, int filter, int group, int place) {
  const int rows = layer.y.taps;
  const int along = plan.window_words / 4;
  const int down = (rows + 3) / 4;
  const int rest = group - rows * along;
  const int lane = place / 2;
  const int row = rest < 0 ? group % rows : rest % down * 4 + lane;
  const int word = rest < 0 ? group / rows * 4 + lane : 4 * along + rest / down;
  const int half = 2 * word + place % 2 - plan.window_lead;
  if (row >= rows || half < 0 || half >= layer.x.taps * plan.pixel_halves) return 0;
  return weights.bits_at(0, filter, half % plan.pixel_halves * 2,
                         row * layer.x.taps + half / plan.pixel_halves);
}

/// The weights for two bytes, at `place` among the eight such pairs of a unit of depth.
std::uint16_t stem_weight(const StemLayers& chain, const StemPlan& plan, int index,
                          const conv::Weights& weights, int filter, int unit, int place) {
  if (index == 0) return window_weight(chain.layers[0], plan, weights, filter, unit, place);
  if (index == 1) {
    return weights.bits_at(0, filter, unit % plan.map_words * 16 + 2 * place,
                           unit / plan.map_words);
  }
  // The unit is the same word of each of four lanes.
  const StemPlan::Layer& second = plan.layers[1];
  if (unit >= second.words) return 0;
  const int bytes = chain.layers[1].output.bytes;
  const int value = (4 * unit + place % 2 * 2) / bytes;
  const int column = value / 2 * 8 + place / 2 * 2 + value % 2;
  return weights.bits_at(0, filter, bytes * filter_at(chain.layers[1], second.fragments, column),
                         0);
}

std::vector<std::byte> pack_stem(const ChainProblem& problem, const ConvTactic& tactic,
                                 std::span<const LayerConstants> constants) {
  const StemLayers chain(problem);
  const StemPlan plan(chain, conv::parameters_of<Stem>(tactic));
  std::vector<std::byte> packed(plan.table_offset);
  for (int index = 0; index < chain.size(); ++index) {
    const StemPlan::Layer& own = plan.layers[index];
    if (own.steps == 0) continue;
    const conv::Geometry& layer = chain.layers[index];
    const LayerConstants& given = constants.last(chain.size())[index];
    const conv::Weights weights(layer, given.weights, given.bias);
    std::vector<std::uint16_t> bits;
    for (int matrix = 0; matrix < 2 * own.steps * own.fragments; ++matrix) {
      const int unit = matrix / (2 * own.fragments) * 2 + matrix % 2;
      for (int row = 0; row < 8; ++row) {
        const int filter = filter_at(layer, own.fragments, matrix / 2 % own.fragments * 8 + row);
        for (int place = 0; place < 8; ++place) {
          bits.push_back(stem_weight(chain, plan, index, weights, filter, unit, place));
        }
      }
    }
    std::vector<float> rows;
    weights.append_constants(rows, 0, layer.filters, 8 * own.fragments);
    if (layer.conv.activation.kind == op::Unary::kSilu) {  // See StemLayer::kIsSilu.
      const int rows_halved = layer.scales_sums() ? 2 : 1;
      for (float& constant : std::span(rows).first(rows_halved * 8 * own.fragments)) constant /= 2;
    }
    std::ranges::copy(std::as_bytes(std::span(bits)), packed.begin() + own.weights_offset);
    std::ranges::copy(std::as_bytes(std::span(rows)), packed.begin() + own.constants_offset);
  }
  return packed;
}

Launch stem_kernel(const ChainProblem& problem, const ConvTactic& tactic) {
  const StemLayers chain(problem);
  const auto stem = conv::parameters_of<Stem>(tactic);
  const StemPlan plan(chain, stem);
  conv::Specialization source = chain.specialization();
  constexpr std::array kNames{"First", "Second", "Third"};
  std::set<std::string> multiplications;
  for (int name = 0; name < std::ssize(kNames); ++name) {
    // The last layer stands in for those that do not exist.
    const int index = std::min(name, chain.size() - 1);
    const StemPlan::Layer& own = plan.layers[index];
    source.define_layer(
        kNames[name], chain.layers[index],
        {{"kFragments", own.fragments},
         {"kSteps", own.steps},
         {"kPixelFragments", index == 0 ? stem.first_fragments : stem.second_fragments},
         {"kHoldsWeights", own.holds_weights},
         {"kUsesWgmma", own.uses_wgmma},
         {"kWeightsOffset", own.weights_offset},
         {"kConstantsOffset", own.constants_offset},
         {"kIsStored", chain.is_stored[index]},
         {"kStoreWords", std::max(1, chain.store_words[index])}});
    if (own.uses_wgmma) {
      const bool is_quantized = chain.layers[index].is_quantized();
      multiplications.insert(
          conv::wgmma_code("start_fragments", 8 * own.fragments, is_quantized, true, false) +
          conv::wgmma_code("add_to_fragments", 8 * own.fragments, is_quantized, true));
    }
  }
  for (const std::string& code : multiplications) source.append(code);
  source.define({{"kLayers", chain.size()},
                 {"kPools", chain.pools},
                 {"kTileHeight", stem.tile_height},
                 {"kTileWidth", stem.tile_width},
                 {"kWarps", stem.warps},
                 {"kBlocks", stem.blocks},
                 {"kWorkers", stem.workers},
                 {"kMapRows", plan.map_rows},
                 {"kMapColumns", plan.map_columns},
                 {"kMapGapBytes", plan.map_gap_bytes},
                 {"kMapRowBytes", plan.map_row_bytes},
                 {"kTableOffset", plan.table_offset},
                 {"kTablePixels", plan.table_pixels},
                 {"kPatchBytes", plan.patch_bytes},
                 {"kWorkerBytes", plan.worker_bytes},
                 {"kPixelHalves", plan.pixel_halves},
                 {"kWindowWords", plan.window_words},
                 {"kPatchShift", plan.patch_shift},
                 {"kPatchRows", plan.patch_rows},
                 {"kPatchQuads", plan.patch_quads},
                 {"kPatchRowBytes", plan.patch_row_bytes},
                 {"kPatchOffset", plan.patch_offset}});
  return {.kernel = source.finish("stem", "chain"),
          .grid = {stem.blocks},
          .block = {32 * stem.warps * stem.workers},
          .shared_bytes = plan.shared_bytes(stem.workers),
          .work = chain.work};
}

Arguments stem_arguments(const ChainProblem& problem, const ConvTactic& /*tactic*/,
                         const ChainAddresses& addresses, ConvOrder order) {
  std::array<Address, 3> outputs{};
  std::ranges::transform(std::span(addresses.layers).last(StemLayers(problem).size()),
                         outputs.begin(), &ConvAddresses::output);
  return Arguments::of(addresses.layers[0].input, outputs[0], outputs[1], outputs[2],
                       addresses.weights, static_cast<int>(order), addresses.alarms);
}

bool takes_stem(const ChainProblem& problem, const DeviceInfo& device) {
  if (!StemLayers::matches(problem)) return false;
  const StemPlan smallest(StemLayers(problem), {.tile_height = 4, .tile_width = 8});
  return smallest.shared_bytes(1) <= device.shared_bytes_per_block;
}

}  // namespace

StemPlan::StemPlan(const StemLayers& chain, const Stem& stem) {
  const conv::Geometry& first = chain.layers[0];
  tiles = first.batch * ceil_div(chain.y.output, stem.tile_height) *
          ceil_div(chain.x.output, stem.tile_width);
  map_rows = static_cast<int>(chain.y.span(stem.tile_height));
  map_columns = static_cast<int>(chain.x.span(stem.tile_width));

  pixel_halves = first.channels + first.channels * first.x.stride % 2;
  patch_shift = -(chain.x.pad * first.x.stride + first.x.pad) & 3;
  window_lead = patch_shift * pixel_halves % 2;
  window_words = (window_lead + first.x.taps * pixel_halves + 1) / 2;
  patch_rows = static_cast<int>(first.y.span(map_rows));
  patch_quads = static_cast<int>(ceil_div(patch_shift + first.x.span(map_columns), 4));
  // With rows an odd multiple of 32 bytes apart, four rows of eight windows fall in different
  // banks.
  patch_row_bytes = static_cast<int>(round_up(8 * pixel_halves * patch_quads - 32, 64) + 32);

  for (int index = 0; index < chain.size(); ++index) {
    const conv::Geometry& layer = chain.layers[index];
    Layer& own = layers[index];
    own.fragments = 2 * ((layer.filters + 15) / 16);
    own.words = own.fragments * layer.output.bytes / 2;
    if (index == 1 && chain.pools) continue;
    const int units =
        index > 0 ? layer.taps() * layers[index - 1].words
                  : layer.y.taps * (window_words / 4) + window_words % 4 * ((layer.y.taps + 3) / 4);
    own.steps = (units + 1) / 2;
    own.holds_weights = index == 0 && 2 * own.steps * own.fragments <= kMostHeldWords;
    own.uses_wgmma = stem.uses_wgmma != 0 && !own.holds_weights;
    own.weights_offset = table_offset;
    own.constants_offset = own.weights_offset + 256 * own.steps * own.fragments;
    table_offset = static_cast<int>(
        round_up(own.constants_offset + 32 * own.fragments * layer.filter_constants(), 128));
  }

  if (chain.size() > 1) {
    // As many as a warpgroup's last turn can ask for.
    table_pixels =
        static_cast<int>(round_up(map_rows * map_columns, layers[0].uses_wgmma ? 128 : 32));
    map_words = chain.pools ? layers[0].fragments : layers[0].words;
    // The banks serve a pool 64 bytes of two pixels at once, and ldmatrix 16 bytes of eight.
    const int piece = chain.pools ? std::min(64, 16 * map_words) : 16;
    const int stride_bytes = 16 * map_words * chain.x.stride;
    map_gap_bytes =
        static_cast<int>(round_up(stride_bytes - piece, 2 * piece)) + piece - stride_bytes;
    map_row_bytes = 16 * map_words * map_columns + map_columns / chain.x.stride * map_gap_bytes;
  }
  patch_offset = table_offset + 4 * table_pixels;
  patch_bytes = patch_rows * patch_row_bytes;
  worker_bytes = patch_bytes + map_rows * map_row_bytes;
}

const Family kStemFamily{ConvTactic::kStem, takes_stem,  stem_candidates,
                         pack_stem,         stem_kernel, stem_arguments};

}  // namespace besra::cuda::chain
