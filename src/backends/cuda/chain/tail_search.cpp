// Which instances of the tail kernel are worth a try, and a guess at the time of each.

#include <set>

#include "backends/cuda/chain/tail.hpp"

namespace besra::cuda::chain {
namespace {

constexpr int kMostTailStages = 16;
constexpr int kMostResidentHeadParts = 64;
/// A part's multiplications times their filters, on which the time to compile depends.
constexpr int kMostUnrolledHead = 3200;

/// What a warp issues for each result.
double instructions_for(const conv::Geometry& layer) {
  const op::Unary::Kind kind = layer.conv.activation.kind;
  const bool is_simple = kind <= op::Unary::kClip;
  const double residual = !layer.has_residual() ? 0 : layer.residual.bytes == 1 ? 3.5 : 2;
  return (is_simple ? 2.5 : 7) + (layer.is_quantized() ? 3 : 0) +
         (layer.output.bytes == 1 ? 1.5 : 0) + residual;
}

double estimate_tail(const ChainProblem& problem, const Tail& tail, const TailPlan& plan,
                     const DeviceInfo& device) {
  const conv::WgmmaPlan& loop = plan.loop;
  // What one warpgroup asks of each unit for its 64 pixels.
  const double head_steps = 1.0 * loop.tile_weight_bytes / (32 * plan.head.span);
  const double head = head_steps * std::max(0.58 * plan.head.span, 17 + plan.head.span / 4.0);
  double multiplying = head;
  double finishing = 0;
  for (const TailLayer* layer : plan.layers()) {
    multiplying += 0.58 * plan.middle.chunks * layer->part_bytes() / 32;
    finishing += 0.5 * layer->chunks * layer->span * instructions_for(layer->geometry);
  }
  const double products = plan.middle.chunks * plan.products_in_chunk();
  const double waiting = 600 + 200 * products + std::max(0.0, 170 * loop.parts - head) +
                         (plan.middle.geometry.has_residual() ? 200 * plan.middle.chunks : 0);
  const double rows = 1.0 * loop.slabs * loop.block_pixels;
  const double streamed = loop.resident ? 0 : static_cast<double>(plan.weight_bytes);

  const double blocks = std::ceil(1.0 * tail.workers / device.multiprocessors);
  const double groups = blocks * tail.warpgroups;
  const double turns = std::ceil(std::ceil(1.0 * loop.tiles / tail.workers) / plan.wgmma.consumers);
  const double fetching = groups * rows * std::max(1.5, 0.02 * tail.chunk_bytes) + 0.018 * streamed;
  const double stalls =
      800.0 * loop.slabs * plan.wgmma.consumers / std::max(1, tail.input_stages - 1) +
      (loop.resident ? 0 : 700 * (loop.parts + products) / (tail.weight_stages - 1));
  const double turn = conv::overlapped(
      {groups * multiplying + (tail.ping_pong != 0 ? 0 : 0.3 * groups * finishing),
       groups * finishing, multiplying + 1.4 * finishing + waiting, fetching, stalls});
  const double memory = device.memory_cycles(problem.traffic());
  return 2000 + 0.012 * static_cast<double>(loop.bias_offset - loop.weights_offset) +
         conv::overlapped({turns * turn, memory});
}

class TailSearch {
 public:
  TailSearch(const ChainProblem& problem, const DeviceInfo& device)
      : problem_(problem), device_(device), head_(problem.layers[0].problem) {}

  std::vector<Candidate> run() && {
    const TailRoles roles = TailRoles::of(problem_).value();
    const conv::Geometry middle(problem_.layers[roles.middle].problem);
    const int whole = tail_span(middle, middle.filters);
    for (const int span : std::set{32, 64, 128, 256, whole}) {
      const bool is_even = span < whole && 8 * round_up(whole, span) <= 9 * whole;
      if (span > 256 || (span != whole && !is_even) || (span == 32 && whole > 32 && roles.last < 0))
        continue;
      for (const auto& [warpgroups, ping_pong] :
           {std::pair{1, 0}, {2, 0}, {3, 0}, {4, 0}, {2, 1}, {3, 1}, {4, 1}}) {
        vary_slabs({.warpgroups = warpgroups, .ping_pong = ping_pong, .span = span});
      }
    }
    return std::move(found_);
  }

 private:
  void vary_slabs(Tail tail) {
    const bool has_patches = head_.taps() > 1 && head_.x.stride <= 2 && head_.y.stride <= 2;
    const int depth = static_cast<int>(round_up(head_.depth_bytes(), 32));
    for (const int chunk : {32, 64, 128}) {
      if (chunk >= 2 * depth || (chunk == 32 && depth % 64 == 0 && head_.x.stride == 1)) continue;
      tail.chunk_bytes = chunk;
      tail.patches = 0;
      tail.part_taps = 1;
      if (chunk == 128 || depth % 128 != 0) vary_grid(tail);
      if (!has_patches) continue;
      tail.patches = 1;
      for (const int taps : std::set{1, head_.x.taps, head_.taps()}) {
        tail.part_taps = taps;
        const int columns = taps * chunk / 32 * std::max(head_.filters, 32);
        const bool is_tiny = taps < head_.taps() && columns <= kMostUnrolledHead / 12;
        if (columns <= kMostUnrolledHead && !is_tiny) vary_grid(tail);
      }
    }
  }

  /// With few tiles, room for two blocks lets the next kernel's start early.
  void vary_grid(Tail tail) {
    for (const int blocks : {1, 2}) {
      tail.blocks_per_multiprocessor = blocks;
      const TailPlan plan(problem_, tail);
      if (!plan.loop.has_enough_registers) return;
      const int64_t tiles = plan.loop.tiles;
      tail.workers = static_cast<int>(std::min<int64_t>(device_.multiprocessors, tiles));
      const int64_t turns = ceil_div(tiles, tail.workers);
      if (plan.wgmma.consumers > turns || (blocks > 1 && turns > plan.wgmma.consumers)) return;
      if (tail.warpgroups == 1 && turns > 1) return;
      vary_stages(tail, plan, turns);
    }
  }

  void vary_stages(Tail tail, const TailPlan& resident, int64_t turns) {
    const conv::WgmmaPlan& loop = resident.loop;
    const int64_t room = conv::shared_limit(device_, tail.blocks_per_multiprocessor) -
                         resident.constant_bytes - 1536;
    const auto stages = [&](int64_t fit) {
      return static_cast<int>(std::min({fit, turns * loop.slabs, int64_t{kMostTailStages}}));
    };
    const int least = stages(2);
    tail.input_stages = stages((room - resident.weight_bytes) / loop.slab_bytes);
    if (loop.parts <= kMostResidentHeadParts && tail.input_stages >= least) return add(tail);
    if (tail.ping_pong != 0) return;

    tail.weight_stages = 1;
    const int stage_bytes = TailPlan(problem_, tail).loop.stage_bytes;
    const int64_t slab_weights = int64_t{stage_bytes} * (loop.parts / loop.slabs);
    tail.input_stages = std::max(least, stages(room / (loop.slab_bytes + slab_weights)));
    tail.weight_stages = static_cast<int>(std::min<int64_t>(
        (room - int64_t{tail.input_stages} * loop.slab_bytes) / stage_bytes, kMostTailStages));
    if (tail.weight_stages >= 3) add(tail);
  }

  void add(Tail tail) {
    const TailPlan plan(problem_, tail);
    const double cycles = estimate_tail(problem_, tail, plan, device_);
    found_.push_back({{ConvTactic::kTail, conv::to_list(tail)}, cycles});
    if (tail.ping_pong != 0 || tail.warpgroups == 1 || plan.middle.chunks == 1) return;
    tail.rotates = 1;
    found_.push_back({{ConvTactic::kTail, conv::to_list(tail)}, 1.01 * cycles});
  }

  const ChainProblem& problem_;
  const DeviceInfo& device_;
  conv::Geometry head_;
  std::vector<Candidate> found_;
};

}  // namespace

std::vector<Candidate> tail_candidates(const ChainProblem& problem, const DeviceInfo& device) {
  return TailSearch(problem, device).run();
}

}  // namespace besra::cuda::chain
