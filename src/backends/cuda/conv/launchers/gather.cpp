#include "backends/cuda/conv/launchers/gather.hpp"

#include <numeric>
#include <set>

#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda {
namespace {

constexpr int kGatherWarps = 8;
constexpr int kGatherRowBytes = 128;  ///< Of each pixel and each filter in a step.
constexpr int kMostGatherStages = 8;
constexpr int kMostGatheredTaps = 32;  ///< They are the bits of a word.
constexpr int kMostGatheredSpan = 64;

struct GatherShape {
  int rows, columns, warps_m;

  int warp_columns() const { return columns / (kGatherWarps / warps_m); }
  int stage_bytes() const { return (rows + columns) * kGatherRowBytes; }
  /// The tensor cores' time, or that of the copies from the L2 cache.
  double step_cycles(const DeviceInfo& device, int element_bytes) const {
    constexpr double kCopiedBytesPerCycle = 56;
    const double products = 1.0 * rows * columns * kGatherRowBytes / element_bytes;
    return conv::overlapped({products / device.products_per_cycle(element_bytes),
                             stage_bytes() / kCopiedBytesPerCycle});
  }
};

/// The kernel is the same for any size of map.
conv::Geometry of_one_pixel(ConvProblem problem) {
  problem.input_shape = {1, 1, 1, problem.input_shape[3]};
  problem.images = 1;
  return conv::Geometry(problem);
}

struct GatherPlan {
  GatherPlan(const conv::Geometry& layer, const DeviceInfo& device)
      : pixel_units(static_cast<int>(ceil_div(layer.depth_bytes(), 16))),
        steps(static_cast<int>(ceil_div(int64_t{layer.taps()} * pixel_units, 8))) {
    const int64_t ranges = ceil_div(layer.filters, device.has_wgmma ? 256 : 128);
    const int64_t least = ceil_div(layer.filters, ranges);
    const int widest = static_cast<int>(round_up(least, least > 128 ? 64 : 32));
    padded_filters = static_cast<int>(ranges) * widest;
    // The warps of a warpgroup lie along the pixels.
    shapes.push_back({128, widest, device.has_wgmma ? 8 : 4});
    if (widest > 128) shapes.push_back({128, widest / 2, 8});
    shapes.push_back({64, shapes.back().columns, 4});
    // Runs of filters that divide the narrowest warp's lie alike in all the shapes.
    run = conv::run_fragments(layer, shapes.back().warp_columns() / 4);

    const int least_stages = device.has_wgmma ? 4 : device.has_async_copy ? 3 : 2;
    blocks = conv::shared_limit(device, 2) >= least_stages * shapes[0].stage_bytes() && widest <= 96
                 ? 2
                 : 1;
    barrier_bytes = device.has_wgmma ? 8 * kMostGatherStages : 0;
    shared_bytes = conv::shared_limit(device, blocks) - barrier_bytes;
    most_stages = device.has_async_copy ? std::min(kMostGatherStages, steps + 2) : 2;
  }

  int stages(const GatherShape& shape) const {
    return std::min(most_stages, shared_bytes / shape.stage_bytes());
  }

  int pixel_units, steps;
  int padded_filters;
  std::vector<GatherShape> shapes;
  int run;  ///< As for filter_of_column().
  int blocks, most_stages;
  int barrier_bytes;
  int shared_bytes;  ///< The room for the stages.
};

}  // namespace

bool can_gather(const op::Conv& conv) {
  const op::Window& window = conv.window;
  const auto keeps_size = [&](int axis) {
    const int64_t reach = int64_t{window.size[axis] - 1} * window.dilation[axis];
    return window.stride[axis] == 1 && reach < kMostGatheredSpan &&
           std::min(window.pad_before[axis], window.pad_after[axis]) >= 0 &&
           int64_t{window.pad_before[axis]} + window.pad_after[axis] == reach;
  };
  return conv.groups == 1 && conv.residual == op::Conv::kNoResidual && keeps_size(0) &&
         keeps_size(1) && window.size[0] * window.size[1] <= kMostGatheredTaps;
}

bool can_gather(const ConvProblem& problem) {
  if (!can_gather(problem.conv) || problem.norm_epsilon || !problem.has_plain_pixels())
    return false;
  const conv::Operand input = conv::Geometry(problem).input;
  return input.bytes <= 2 && input.alignment * input.bytes == 16;
}

double gather_latency_cycles(int64_t depth_bytes, const DeviceInfo& device) {
  constexpr double kStartAndEndMicroseconds = 3;
  return kStartAndEndMicroseconds * device.megahertz +
         static_cast<double>(ceil_div(depth_bytes, kGatherRowBytes)) *
             GatherShape{64, 96, 4}.step_cycles(device, 2);
}

std::string gather_key(const ConvProblem& problem) {
  return conv::Specialization(of_one_pixel(problem)).finish("gather").text;
}

std::vector<std::byte> pack_gather_weights(const ConvProblem& problem, const DeviceInfo& device,
                                           const Tensor& weights, const Tensor& bias) {
  const conv::Geometry layer = of_one_pixel(problem);
  const conv::Weights constants(layer, weights, bias);
  const GatherPlan plan(layer, device);
  std::vector<std::uint16_t> packed(int64_t{plan.steps} * plan.padded_filters * kGatherRowBytes /
                                    2);
  for (int column = 0; column < plan.padded_filters; ++column) {
    const int filter = conv::filter_of_column(column, plan.padded_filters / 8, plan.run);
    for (int unit = 0; unit < layer.taps() * plan.pixel_units; ++unit) {
      const int64_t row = int64_t{unit / 8} * plan.padded_filters + column;
      std::uint16_t* to = &packed[8 * (8 * row + (unit ^ column) % 8)];
      for (int pair = 0; pair < 8; ++pair) {
        to[pair] = constants.bits_at(0, filter, unit % plan.pixel_units * 16 + 2 * pair,
                                     unit / plan.pixel_units);
      }
    }
  }
  return conv::after_bias(layer, constants, plan.padded_filters, std::as_bytes(std::span(packed)));
}

std::string gather_packing_key(const ConvProblem& problem, const DeviceInfo& device) {
  const GatherPlan plan(of_one_pixel(problem), device);
  // The plain tactic's key names the types and the scales.
  return fmt::format("gather {} {} {}", plan.padded_filters, plan.run,
                     conv_packing_key(problem, {ConvTactic::kPlain}));
}

Launch gather_launch(const ConvProblem& problem, const DeviceInfo& device,
                     std::span<const GatheredLayer> layers, Address alarms) {
  const conv::Geometry layer = of_one_pixel(problem);
  const GatherPlan plan(layer, device);
  conv::Specialization source(layer);
  source.define({{"kLayers", std::ssize(layers)},
                 {"kMostStages", kMostGatherStages},
                 {"kThreads", 32 * kGatherWarps},
                 {"kBlocksPerMultiprocessor", plan.blocks},
                 {"kUsesWgmma", device.has_wgmma},
                 {"kHasAsyncCopy", device.has_async_copy},
                 {"kTileFilters", plan.padded_filters},
                 {"kRunFragments", plan.run},
                 {"kBiasBytes", conv::bias_bytes(layer, plan.padded_filters)}});
  source.append(
      "constexpr struct { int rows, columns, warps_m, stages, step_cycles; } kShapes[] = {");
  std::set<int> widths;
  int shared_bytes = 0;
  for (const GatherShape& shape : plan.shapes) {
    source.append(fmt::format("{{{}, {}, {}, {}, {:.0f}}},", shape.rows, shape.columns,
                              shape.warps_m, plan.stages(shape),
                              shape.step_cycles(device, layer.input.bytes)));
    if (device.has_wgmma) widths.insert(shape.warp_columns());
    shared_bytes = std::max(shared_bytes, plan.stages(shape) * shape.stage_bytes());
  }
  source.append("};\n");
  source.define({{"kBarriersOffset", shared_bytes}});
  for (const int width : widths) {
    source.append(conv::wgmma_code("multiply_block", width, layer.is_quantized(), false));
  }
  Launch launch{.kernel = source.finish("gather"),
                .grid = {int64_t{plan.blocks} * device.multiprocessors},
                .block = {int64_t{32} * kGatherWarps},
                .shared_bytes = shared_bytes + plan.barrier_bytes,
                .programmatic = true};
  launch.arguments.add_bytes(std::as_bytes(layers));
  launch.arguments.add(alarms);
  return launch;
}

}  // namespace besra::cuda
