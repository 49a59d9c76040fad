// Chooses each layer's tile size, blocks and form of weights by estimated time.
#include <numeric>

#include "backends/cpu/conv/winograd.hpp"

namespace besra::cpu {
namespace {

// Times are in vector multiply-adds.
/// To transform one vector of a tile, for each of its Winograd points.
constexpr double kTransformCost = 8;
// The stall that is left after prefetching, for each cache line of weights: from memory, from L3.
constexpr double kMemoryCost = 12;
constexpr double kSharedCacheCost = 4;
/// The least that one core takes to read a cache line from beyond its L2.
constexpr double kStreamCost = 20;
/// To write a cache line of weights for a run, and to make a vector of them inside a task.
constexpr double kEachRunCost = 48;
constexpr double kEachTaskCost = 9;

/// The estimates are no more exact than this, so a smaller gain keeps the simpler plan.
constexpr double kLeastGain = 0.98;

class Estimate {
 public:
  Estimate(const StepContext& context, const WinogradScheme& scheme, int64_t band_width)
      : context_(context), scheme_(scheme), band_width_(band_width) {
    const int lanes = context.machine.gemm.lanes;
    const Image out(context.output(), 0);
    const Panels panels(out.channels, context.machine.gemm, band_width);
    const int64_t channels = context.input(0).shape[3];
    const int64_t positions = squared(scheme.points);
    const int64_t vectors = panels.padded_columns() / lanes;
    tiles_ = out.batch * ceil_div(out.height, scheme.outputs) * ceil_div(out.width, scheme.outputs);
    bands_ = std::ssize(panels.bands());
    tile_bytes_ = positions * (round_up(channels, lanes) + panels.widest_band()) * kFloatBytes;
    weight_vectors_ = squared(scheme.kinds) * channels * vectors;
    weight_bytes_ = weight_vectors_ * lanes * kFloatBytes;
    input_cost_ = static_cast<double>(positions * ceil_div(channels, lanes)) * kTransformCost;
    product_cost_ =
        static_cast<double>(positions * vectors) *
        ((panels.widest() > lanes ? 1.05 : 1.3) * static_cast<double>(channels) + kTransformCost);
  }

  bool allows(WinogradPlan::Weights weights) const {
    return weights != WinogradPlan::kOnce || weight_bytes_ <= context_.winograd_weight_budget;
  }

  WinogradPlan best_plan(WinogradPlan::Weights weights) const {
    const int64_t fewest = ceil_div(tiles_, most_tiles());
    WinogradPlan best{&scheme_, weights, fewest, band_width_, cost(weights, fewest)};
    for (int64_t blocks = fewest + 1; blocks <= std::min(tiles_, fewest + context_.pool.size());
         ++blocks) {
      const WinogradPlan plan{&scheme_, weights, blocks, band_width_, cost(weights, blocks)};
      if (plan.cost < best.cost) best = plan;
    }
    return best;
  }

 private:
  /// If the weights fit in L2, a block has the tiles that fit beside them. Otherwise each block
  /// reads the weights from L3 or memory again, and needs enough tiles to hide that.
  int64_t most_tiles() const {
    const int64_t l2 = context_.machine.l2_bytes;
    const int64_t beside_weights = (l2 * 3 / 5 - weight_bytes_) / tile_bytes_;
    return beside_weights >= 12 ? std::min<int64_t>(beside_weights, 24)
                                : std::clamp<int64_t>(l2 / 2 / tile_bytes_, 36, 96);
  }

  /// The busiest thread's time, times the number of threads.
  double cost(WinogradPlan::Weights weights, int64_t blocks) const {
    const int64_t threads = context_.pool.size();
    const double tiles = static_cast<double>(tiles_) / static_cast<double>(blocks);
    const double lines = static_cast<double>(weight_bytes_) / kCacheLine;
    const double growth = static_cast<double>(squared(scheme_.kinds)) / WinogradWeights::kTaps;
    double each_block = tiles * product_cost_;
    double once = lines * kMemoryCost / (weights == WinogradPlan::kOnce ? 1 : growth);
    if (weights == WinogradPlan::kEachTask) {
      each_block +=
          static_cast<double>(weight_vectors_) * kEachTaskCost + 0.1 * tiles * product_cost_;
    } else if (weight_bytes_ > context_.machine.l2_bytes / 2 || blocks * bands_ <= 2 * threads) {
      each_block = std::max(each_block, lines * kStreamCost) + lines * kSharedCacheCost;
    }
    if (weights == WinogradPlan::kEachRun) once += lines * kEachRunCost;
    const int64_t tasks = ceil_div(blocks * bands_, threads);
    const int64_t blocks_touched = ceil_div(tasks + bands_ - std::gcd(tasks, bands_), bands_);
    const double busiest = static_cast<double>(tasks) * each_block / static_cast<double>(bands_) +
                           static_cast<double>(blocks_touched) * tiles * input_cost_;
    return once + busiest * static_cast<double>(threads);
  }

  const StepContext& context_;
  const WinogradScheme& scheme_;
  int64_t band_width_;
  int64_t tiles_;
  int64_t bands_;
  int64_t tile_bytes_;
  int64_t weight_vectors_;
  int64_t weight_bytes_;
  double input_cost_;    ///< Of a tile.
  double product_cost_;  ///< Of a tile, with its output transform.
};

}  // namespace

WinogradPlan plan_winograd(const StepContext& context) {
  const auto& conv = *context.node.as<op::Conv>();
  const op::Window& window = conv.window;
  WinogradPlan best;
  if (conv.groups != 1 || window.size != std::array{3, 3} || window.dilation != std::array{1, 1}) {
    return best;
  }
  for (const WinogradScheme& scheme : context.machine.winograd) {
    if (window.stride != std::array{scheme.stride, scheme.stride}) continue;
    for (const int64_t band_width : {kWidestPanel, kWidestPanel / 2, kWidestPanel / 4}) {
      const Estimate estimate(context, scheme, band_width);
      for (const auto weights :
           {WinogradPlan::kOnce, WinogradPlan::kEachRun, WinogradPlan::kEachTask}) {
        if (!estimate.allows(weights)) continue;
        const WinogradPlan plan = estimate.best_plan(weights);
        if (best.scheme == nullptr || plan.cost < best.cost * kLeastGain) best = plan;
      }
    }
  }
  return best;
}

}  // namespace besra::cpu
