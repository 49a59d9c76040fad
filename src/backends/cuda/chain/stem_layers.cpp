#include "backends/cuda/chain/stem_layers.hpp"

#include <numeric>

namespace besra::cuda::chain {
namespace {

constexpr int kMostStemFilters = 128;

bool starts_with_planes(const ChainProblem& problem) {
  return problem.layers[0].kind == ChainLayer::kInterleave;
}

int words_in_store(const ConvProblem& problem) {
  const auto bytes = static_cast<int64_t>(size_of(problem.output.dtype));
  const int64_t common = std::gcd(problem.output.pixel_stride, problem.filters) * bytes;
  return problem.output.aligned ? static_cast<int>(std::gcd(common, 16) / 4) : 0;
}

bool has_window_within(const ChainLayer& layer, int size, int stride) {
  const op::Window& window = layer.problem.conv.window;
  return std::ranges::max(window.size) <= size && std::ranges::max(window.stride) <= stride &&
         window.dilation == std::array{1, 1} && std::ranges::min(window.pad_before) >= 0 &&
         std::max(std::ranges::max(window.pad_before), std::ranges::max(window.pad_after)) <
             std::ranges::min(window.size);
}

bool is_plain_stem_layer(const ChainLayer& layer) {
  const ConvProblem& problem = layer.problem;
  return (layer.kind == ChainLayer::kMaxPool ||
          (layer.kind == ChainLayer::kConv && problem.conv.groups == 1)) &&
         !layer.has_residual() && problem.filters <= kMostStemFilters &&
         problem.output.dtype != DType::kF32 && (!layer.is_stored || words_in_store(problem) > 0);
}

conv::Axis second_axis(const ConvProblem& problem, int axis) {
  const op::Window& window = problem.conv.window;
  return {.input = static_cast<int>(problem.input_shape[1 + axis]),
          .output = static_cast<int>(problem.output_shape()[1 + axis]),
          .taps = window.size[axis],
          .stride = window.stride[axis],
          .pad = window.pad_before[axis]};
}

}  // namespace

bool StemLayers::matches(const ChainProblem& problem) {
  const int first = starts_with_planes(problem) ? 1 : 0;
  const int count = problem.size() - first;
  if (count < 1 || count > 3 || problem.layers[0].channels() > kStemPixelStride) return false;
  for (int index = 1; index < problem.size(); ++index) {
    const ChainLayer& before = problem.layers[index - 1];
    const ChainLayer& layer = problem.layers[index];
    if (layer.input != before.output || layer.channels() != before.filters()) return false;
  }
  const auto layers = std::span(problem.layers).subspan(first);
  const ConvOperand& input = problem.layers[0].problem.input;
  const bool can_read = first == 1
                            ? !problem.layers[0].is_stored
                            : input.dtype == DType::kF16 && input.pixel_stride == kStemPixelStride;
  if (!can_read || !input.aligned || !std::ranges::all_of(layers, is_plain_stem_layer) ||
      layers[0].kind != ChainLayer::kConv || !has_window_within(layers[0], 8, 4) ||
      conv::Geometry(layers[0].problem).is_pointwise) {
    return false;
  }
  if (count == 1) return true;
  // Tiles compute only what the second layer reads, so that must be all of a map that is stored.
  const auto reads_all = [&](int index) {
    const conv::Axis axis = second_axis(layers[1].problem, index);
    return axis.taps >= axis.stride && axis.span(axis.output) - axis.pad >= axis.input;
  };
  // Only the tiles at the edges look out for padding.
  const op::Window& window = layers[1].problem.conv.window;
  const bool pads_little =
      std::max(window.pad_before[0], window.pad_after[0]) <= window.stride[0] &&
      std::max(window.pad_before[1], window.pad_after[1]) <= window.stride[1];
  return has_window_within(layers[1], 3, 3) && pads_little &&
         (!layers[0].is_stored || (reads_all(0) && reads_all(1))) &&
         (count == 2 ||
          (layers[2].kind == ChainLayer::kConv && conv::Geometry(layers[2].problem).is_pointwise));
}

StemLayers::StemLayers(const ChainProblem& problem)
    : reads_planes(starts_with_planes(problem)),
      images_in_alarm(static_cast<int>(problem.layers[0].problem.input_shape[0] /
                                       problem.layers[0].problem.images)),
      work{.bytes = problem.traffic()} {
  for (const ChainLayer& layer : std::span(problem.layers).subspan(reads_planes ? 1 : 0)) {
    ConvProblem own = layer.problem;
    own.conv.groups = 1;
    layers.emplace_back(own);
    is_stored.push_back(layer.is_stored);
    store_words.push_back(words_in_store(own));
    if (layer.kind == ChainLayer::kMaxPool) {
      pools = true;
    } else {
      work.products += layers.back().work().products;
    }
    if (size() == 1) {
      y = {.input = layers[0].y.output, .output = layers[0].y.output};
      x = {.input = layers[0].x.output, .output = layers[0].x.output};
    } else if (size() == 2) {
      y = second_axis(own, 0);
      x = second_axis(own, 1);
    }
  }
}

conv::Specialization StemLayers::specialization() const {
  conv::Specialization source;
  source.define({{"kReadsPlanes", reads_planes},
                 {"kImagesInAlarm", images_in_alarm},
                 {"kOutputHeight", y.output},
                 {"kOutputWidth", x.output},
                 {"kSecondStrideY", y.stride},
                 {"kSecondStrideX", x.stride},
                 {"kSecondPadY", y.pad},
                 {"kSecondPadX", x.pad}});
  return source;
}

}  // namespace besra::cuda::chain
