// The host's side of kernels/stem_pool.cu.

#include "backends/cuda/chain/stem_layers.hpp"
#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::chain {
namespace {

constexpr int kStripFilters = 64;
constexpr int kStripThreads = 128;

struct StemPool {
  int columns;  ///< Of the convolution's outputs, in a strip.
  int blocks;
  int blocks_per_multiprocessor;
};

struct StripPlan {
  StripPlan(const StemLayers& chain, int columns) {
    const conv::Axis& x = chain.layers[0].x;
    lead = x.pad % 2;
    row_steps = (lead + x.taps + 3) / 4;
    steps = chain.layers[0].y.taps * row_steps;
    first_pair = (-x.pad & 3) / 2;
    quads = (first_pair + columns + 2 * row_steps) / 2;
    // Without padding, the last pooled column may need one more column than its own two.
    const int needed =
        std::max<int>(2 * chain.x.output,
                      std::min<int64_t>(chain.x.input, chain.x.span(chain.x.output) - chain.x.pad));
    strips = static_cast<int>(std::max<int64_t>(1, ceil_div(needed - 2, columns - 2)));
    rows = int64_t{chain.layers[0].batch} * strips * chain.y.output;
  }
  /// A row's windows overlap, but compute-sanitizer takes each to have 32 bytes of its own.
  int shared_bytes(int columns) const { return 16 * 32 * quads + 16 * columns; }

  int lead;       ///< The pixels before a window in its first pair: 0 or 1.
  int row_steps;  ///< Of four pixels, in each row of the window.
  int steps;
  int first_pair;  ///< In a row in shared memory, which starts at a multiple of four pixels.
  int quads;
  int strips;
  int64_t rows;  ///< Pooled, in all strips.
};

bool never_falls(const op::Unary& activation) {
  const op::Unary::Kind kind = activation.kind;
  const bool has_slope = kind == op::Unary::kLeakyRelu || kind == op::Unary::kHardSigmoid;
  return has_slope ? activation.alpha >= 0
                   : kind == op::Unary::kIdentity || kind == op::Unary::kRelu ||
                         kind == op::Unary::kClip || kind == op::Unary::kSigmoid;
}

bool takes_stem_pool(const ChainProblem& problem, const DeviceInfo& device) {
  if (!device.has_wgmma || problem.layers.back().kind != ChainLayer::kMaxPool ||
      !StemLayers::matches(problem)) {
    return false;
  }
  const StemLayers chain(problem);
  const conv::Geometry& first = chain.layers[0];
  const auto halves = [](const conv::Axis& axis) {
    // Each window's middle is in the map.
    return axis.taps == 3 && axis.stride == 2 && axis.pad <= 1 &&
           2 * axis.output - 1 - axis.pad < axis.input;
  };
  return !chain.is_stored[0] && first.filters <= kStripFilters && first.y.stride == 2 &&
         first.x.stride == 2 && first.x.pad % 2 + first.x.taps <= 8 && halves(chain.y) &&
         halves(chain.x) && never_falls(first.conv.activation);
}

double estimate_strips(const StemLayers& chain, const StemPool& tactic, const StripPlan& plan,
                       const DeviceInfo& device) {
  // Fitted on a Hopper GPU.
  constexpr double kLaunchCycles = 2600;
  constexpr double kMultiplicationFactor = 1.15;
  constexpr double kRowCycles = 820;  // Other blocks hide them.
  const double rows = static_cast<double>(ceil_div(plan.rows, tactic.blocks));
  const double starts = 1 + rows / chain.y.output;
  const double multiplying = kMultiplicationFactor * plan.steps * tactic.columns;
  return kLaunchCycles +
         conv::overlapped(
             {(rows + starts) * (tactic.blocks_per_multiprocessor * multiplying + kRowCycles),
              0.9 * device.memory_cycles(chain.work.bytes)});
}

std::vector<Candidate> stem_pool_candidates(const ChainProblem& problem, const DeviceInfo& device) {
  const StemLayers chain(problem);
  std::vector<Candidate> found;
  int fewest_strips = std::numeric_limits<int>::max();
  for (int columns = 32; columns <= 160; columns += 8) {
    const StripPlan plan(chain, columns);
    if (plan.strips >= fewest_strips) continue;
    fewest_strips = plan.strips;
    const int fetched = (chain.reads_planes ? 4 * chain.layers[0].channels : 8) *
                        static_cast<int>(ceil_div(4, kStripThreads / plan.quads));
    const int registers = 4 * plan.steps + 5 * columns / 4 + fetched + 26;
    for (int blocks = 1; blocks <= 4 && registers <= conv::register_limit(4, blocks); ++blocks) {
      const int64_t count = std::min<int64_t>(plan.rows, blocks * device.multiprocessors);
      if (count <= (blocks - 1) * device.multiprocessors) break;
      const StemPool tactic{columns, static_cast<int>(count), blocks};
      found.push_back({{ConvTactic::kStemPool, conv::to_list(tactic)},
                       estimate_strips(chain, tactic, plan, device)});
    }
  }
  return found;
}

std::vector<std::byte> pack_stem_pool(const ChainProblem& problem, const ConvTactic& tactic,
                                      std::span<const LayerConstants> constants) {
  const StemLayers chain(problem);
  const conv::Geometry& layer = chain.layers[0];
  const StripPlan plan(chain, conv::parameters_of<StemPool>(tactic).columns);
  const LayerConstants& given = constants.last(2)[0];
  const conv::Weights weights(layer, given.weights, given.bias);
  // The A operands of each step and thread, whose two rows are neighbouring filters.
  std::vector<std::uint16_t> bits;
  for (int step = 0; step < plan.steps; ++step) {
    for (int index = 0; index < 8 * kStripThreads; ++index) {
      const int thread = index / 8;
      const int depth = index % 8 / 4 * 8 + thread % 4 * 2 + index % 2;
      const int column = step % plan.row_steps * 4 + depth / 4 - plan.lead;
      const int tap = step / plan.row_steps * layer.x.taps + column;
      const bool exists = 0 <= column && column < layer.x.taps;
      bits.push_back(exists ? weights.bits_at(0, thread / 4 * 2 + index / 2 % 2, depth % 4 * 2, tap)
                            : 0);
    }
  }
  std::vector<float> rows;
  weights.append_constants(rows, 0, layer.filters, kStripFilters);
  std::vector<std::byte> packed(2 * bits.size() + 4 * rows.size());
  std::ranges::copy(std::as_bytes(std::span(rows)),
                    std::ranges::copy(std::as_bytes(std::span(bits)), packed.begin()).out);
  return packed;
}

Launch stem_pool_kernel(const ChainProblem& problem, const ConvTactic& tactic) {
  const StemLayers chain(problem);
  const auto own = conv::parameters_of<StemPool>(tactic);
  const StripPlan plan(chain, own.columns);
  conv::Specialization source = chain.specialization();
  source.define_layer("First", chain.layers[0]);
  source.define_layer("Second", chain.layers[1]);
  source.define({{"kColumns", own.columns},
                 {"kBlocks", own.blocks},
                 {"kBlocksPerMultiprocessor", own.blocks_per_multiprocessor},
                 {"kRowSteps", plan.row_steps},
                 {"kFirstPair", plan.first_pair},
                 {"kQuads", plan.quads},
                 {"kStrips", plan.strips}});
  source.append(conv::wgmma_code("start_row", own.columns, false, true, false));
  source.append(conv::wgmma_code("add_to_row", own.columns, false, true));
  return {.kernel = source.finish("stem_pool", "chain"),
          .grid = {own.blocks},
          .block = {kStripThreads},
          .shared_bytes = plan.shared_bytes(own.columns),
          .work = chain.work};
}

Arguments stem_pool_arguments(const ChainProblem& /*problem*/, const ConvTactic& /*tactic*/,
                              const ChainAddresses& addresses, ConvOrder /*order*/) {
  return Arguments::of(addresses.layers.front().input, addresses.layers.back().output,
                       addresses.weights, addresses.alarms);
}

}  // namespace

const Family kStemPoolFamily{ConvTactic::kStemPool, takes_stem_pool,  stem_pool_candidates,
                             pack_stem_pool,        stem_pool_kernel, stem_pool_arguments};

}  // namespace besra::cuda::chain
