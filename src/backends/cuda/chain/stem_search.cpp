// The tactics of kernels/stem.cu that are worth a trial, and what each should cost.

#include <map>
#include <numeric>

#include "backends/cuda/chain/stem.hpp"

namespace besra::cuda::chain {
namespace {

constexpr std::size_t kCandidatesForWorkerSize = 5;

/// Cycles, or factors on them, fitted on a Hopper GPU.
struct StemCosts {
  double launch = 2630;
  double weight_byte = 0.00823;
  double instruction = 1.51;
  double wavefront = 1.12;
  double wgmma = 1.43;  ///< Of the tensor cores' least time.
  double mma_on_hopper = 1.1;
  double special = 10.8;             ///< A warp's special-function instruction.
  double serial_instruction = 3.58;  ///< In a warp that nothing else hides.
  double in_step = 0.15;  ///< The share of the units' work that a lone worker does not overlap.
  double tile = 108;
  double latency = 1030;
  double memory = 0.935;
  double fetched_byte = 0.046;
  double fetch_turn = 0.0346;  ///< A thread stalls when it has many loads under way.
  double wrapped_row = 0.105;  ///< More wavefronts, where ldmatrix spans two rows.
};

constexpr StemCosts kStemCosts;

/// What a warp asks of each unit of a multiprocessor.
struct WarpWork {
  void add(const WarpWork& other, double times) {
    instructions += times * other.instructions;
    multiplying += times * other.multiplying;
    specials += times * other.specials;
    wavefronts += times * other.wavefronts;
  }
  double alone() const {
    return kStemCosts.serial_instruction * instructions + multiplying +
           0.5 * kStemCosts.special * specials;
  }

  double instructions = 0;
  double multiplying = 0;  ///< In cycles of its quarter's tensor core.
  double specials = 0;
  double wavefronts = 0;  ///< Of shared memory.
};

int special_instructions(const conv::Geometry& layer) {
  const op::Unary::Kind kind = layer.conv.activation.kind;
  if (kind == op::Unary::kSigmoid || kind == op::Unary::kMish) return 2;
  return kind == op::Unary::kSilu || kind == op::Unary::kGelu || kind == op::Unary::kGeluTanh ? 1
                                                                                              : 0;
}

/// For `count` fragments of one layer.
WarpWork layer_work(const StemLayers& chain, const StemPlan& plan, int index, int count,
                    const DeviceInfo& device) {
  const conv::Geometry& layer = chain.layers[index];
  const StemPlan::Layer& own = plan.layers[index];
  WarpWork work;
  if (own.steps == 0) {
    const double words = 2.0 * count * layer.taps() * plan.map_words;
    work = {.instructions = 1.25 * words, .wavefronts = words};
  } else {
    const double products = 1.0 * own.steps * own.fragments;
    const double values = 4.0 * count * own.fragments;
    const double weight_reads = own.holds_weights ? 0 : own.uses_wgmma ? 0.25 * count : 1;
    const double operand_loads = count * own.steps * std::array{4, 1, 0}[index];
    const double slowdown = own.uses_wgmma     ? kStemCosts.wgmma
                            : device.has_wgmma ? kStemCosts.mma_on_hopper
                                               : 1;
    const int specials = special_instructions(layer);
    work = {.instructions =
                operand_loads + values * ((layer.output.bytes == 1 ? 3 : 2) + 1.5 * specials) +
                (own.uses_wgmma ? 4.0 * count * own.steps : products * (count + weight_reads / 2)),
            .multiplying = count * products * slowdown * 8192 / device.products_per_cycle(2),
            .specials = values * specials,
            .wavefronts = 2 * products * weight_reads + (index < 2 ? 4 * count * own.steps : 0)};
  }
  const double kept = 2.0 * count * (index == 0 ? plan.map_words : 0);
  const double stored = 2.0 * count * (chain.is_stored[index] ? own.words : 0);
  work.add({.instructions = (chain.is_stored[index] ? 30 : 12) * count + 1.5 * kept + stored / 2,
            .wavefronts = 1.5 * kept + 2 * stored + own.fragments},
           1);
  return work;
}

/// The quads that each thread fetches for a tile.
int fetch_turns(const Stem& stem, const StemPlan& plan) {
  return static_cast<int>(ceil_div(plan.patch_rows, 32 * stem.warps / plan.patch_quads));
}

double estimate_stem(const StemLayers& chain, const Stem& stem, const StemPlan& plan,
                     const DeviceInfo& device) {
  const int quads = plan.patch_rows * plan.patch_quads;
  WarpWork tile;
  double alone = kStemCosts.tile;
  const auto add_phase = [&](const WarpWork& work, int64_t count) {
    tile.add(work, static_cast<double>(count));
    alone += static_cast<double>(ceil_div(count, stem.warps)) * work.alone();
  };
  const auto groups = [](int pixels, int fragments, bool in_warpgroups) {
    return round_up(ceil_div(pixels, 16 * fragments), in_warpgroups ? 4 : 1);
  };
  add_phase({.instructions = 25, .wavefronts = 24}, ceil_div(quads, 32));
  add_phase(
      layer_work(chain, plan, 0, stem.first_fragments, device),
      groups(plan.map_rows * plan.map_columns, stem.first_fragments, plan.layers[0].uses_wgmma));
  for (int index = 1; index < chain.size(); ++index) {
    add_phase(layer_work(chain, plan, index, stem.second_fragments, device),
              groups(stem.tile_height * stem.tile_width, stem.second_fragments,
                     plan.layers[1].uses_wgmma || plan.layers[2].uses_wgmma));
  }
  // A row of the patch is fetched in pairs of sectors, and seldom starts where one does.
  const double fetched = plan.patch_rows * (chain.reads_planes ? chain.layers[0].channels : 1) *
                         (plan.patch_quads * (chain.reads_planes ? 16.0 : 32.0) + 64);
  const double wrapping =
      stem.tile_width % 8 == 0 || chain.size() == 1 ? 0 : kStemCosts.wrapped_row;
  const double issuing = kStemCosts.instruction * (tile.instructions + 40 * stem.warps) / 4;
  const double multiplying = tile.multiplying / 4;
  const double activating = kStemCosts.special * tile.specials / 4;
  const double sharing = kStemCosts.wavefront * (1 + wrapping) * tile.wavefronts;
  const double fetching = kStemCosts.fetched_byte * fetched;
  const double busy = conv::overlapped({issuing, multiplying, activating, sharing, fetching}) +
                      kStemCosts.in_step * (multiplying + activating + fetching) / stem.workers;
  const double stalling = 1 + kStemCosts.fetch_turn * fetch_turns(stem, plan);
  const auto tiles = static_cast<double>(ceil_div(plan.tiles, device.multiprocessors));
  const auto turns = static_cast<double>(ceil_div(plan.tiles, stem.blocks * stem.workers));
  return kStemCosts.launch + kStemCosts.weight_byte * plan.table_offset +
         conv::overlapped({tiles * busy * stalling, turns * alone, turns * kStemCosts.latency,
                           kStemCosts.memory * device.memory_cycles(chain.work.bytes)});
}

int stem_registers(const StemLayers& chain, const Stem& stem, const StemPlan& plan) {
  const auto& [first, second, third] = plan.layers;
  const auto operands = [](const StemPlan::Layer& layer, int count) {
    return layer.uses_wgmma ? 12 + 12 * count : 8 + 8 * count;
  };
  const int in_first = stem.first_fragments * (4 * first.fragments + 4) +
                       (first.holds_weights ? 2 * first.steps * first.fragments + 8
                                            : operands(first, stem.first_fragments));
  const int count = stem.second_fragments;
  const int in_others = std::max(count * 4 * second.fragments + operands(second, count),
                                 count * (4 * third.fragments + 2 * second.words) + 16);
  const int fetched =
      fetch_turns(stem, plan) * (chain.reads_planes ? 4 * chain.layers[0].channels : 8);
  // With one tile for a worker, nothing is fetched while it computes.
  const int computing = std::max(in_first, in_others);
  return stem.blocks * stem.workers < plan.tiles ? 20 + fetched + computing
                                                 : 28 + std::max(fetched, computing);
}

/// Completes the tactic with as many workers as fit, if any does.
bool fit_workers(const StemLayers& chain, Stem& stem, const StemPlan& plan,
                 const DeviceInfo& device) {
  constexpr int kMostBytes = 1 << 16;  // That MapPixel has bits for.
  if (std::max(plan.patch_bytes, plan.map_rows * plan.map_row_bytes) > kMostBytes ||
      plan.patch_quads > 32 * stem.warps) {
    return false;
  }
  const int64_t most =
      std::min<int64_t>(ceil_div(plan.tiles, device.multiprocessors), 32 / stem.warps);
  stem.blocks = static_cast<int>(std::min<int64_t>(plan.tiles, device.multiprocessors));
  for (stem.workers = static_cast<int>(most); stem.workers > 0; --stem.workers) {
    if (plan.shared_bytes(stem.workers) <= device.shared_bytes_per_block &&
        stem_registers(chain, stem, plan) <= conv::register_limit(stem.warps, stem.workers)) {
      return true;
    }
  }
  return false;
}

/// Of each size in `sizes`, the smallest multiple of `step` that needs no more tiles.
std::vector<int> tile_extents(std::initializer_list<int> sizes, int extent, int step) {
  std::vector<int> found;
  for (const int size : sizes) {
    const auto even = static_cast<int>(round_up(ceil_div(extent, ceil_div(extent, size)), step));
    if (found.empty() || found.back() != even) found.push_back(even);
  }
  return found;
}

}  // namespace

std::vector<Candidate> stem_candidates(const ChainProblem& problem, const DeviceInfo& device) {
  const StemLayers chain(problem);
  std::vector<Candidate> found;
  // Of a tile, a number of warps and a kind of multiplication, the best way to use the warps.
  const auto offer = [&](Stem stem) {
    const StemPlan plan(chain, stem);
    if (stem.uses_wgmma != 0 && std::ranges::none_of(plan.layers, &StemPlan::Layer::uses_wgmma)) {
      return;
    }
    std::optional<Candidate> best;
    for (stem.first_fragments = 1; stem.first_fragments <= 2; ++stem.first_fragments) {
      for (stem.second_fragments = 1; stem.second_fragments <= 2; ++stem.second_fragments) {
        if (!fit_workers(chain, stem, plan, device)) continue;
        const double cycles = estimate_stem(chain, stem, plan, device);
        if (!best || cycles < best->cycles)
          best = {{ConvTactic::kStem, conv::to_list(stem)}, cycles};
      }
    }
    if (best) found.push_back(std::move(*best));
  };
  // Patches start at multiples of four pixels.
  const int step = 4 / std::gcd(4, chain.layers[0].x.stride * chain.x.stride);
  for (const int height : tile_extents({2, 4, 5, 6, 8, 10, 12, 16}, chain.y.output, 1)) {
    for (const int width : tile_extents({4, 8, 16, 20, 32, 40, 64}, chain.x.output, step)) {
      for (const int warps : {4, 8, 16}) {
        for (int wgmma = 0; wgmma <= (device.has_wgmma ? 1 : 0); ++wgmma) {
          offer({.tile_height = height, .tile_width = width, .warps = warps, .uses_wgmma = wgmma});
        }
      }
    }
  }
  std::ranges::stable_sort(found, {}, &Candidate::cycles);
  std::map<int, std::size_t> counts;
  std::vector<Candidate> kept;
  for (Candidate& candidate : found) {
    const int warps = conv::parameters_of<Stem>(candidate.tactic).warps;
    if (counts[warps]++ < kCandidatesForWorkerSize) kept.push_back(std::move(candidate));
  }
  return kept;
}

}  // namespace besra::cuda::chain
