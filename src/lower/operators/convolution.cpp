// Operators that slide a window over an image. A signal of one axis is an image of one row.
#include <bit>

#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

enum AutoPad { kExplicit, kSameUpper, kSameLower, kValid };

using Pair = std::array<int, 2>;

int spatial_axes(const Operand& x) {
  require(x.rank() >= 3, "needs a batch of signals or images, not {}", x.type());
  if (x.rank() > 4) unsupported("a window over {} axes", x.rank() - 2);
  return x.rank() - 2;
}

Operand as_image(const Operand& x) { return spatial_axes(x) == 1 ? unsqueeze(x, 2) : x; }

/// A channels-last image in the form of `model`.
Operand from_pixels(const Operand& pixels, const Operand& model) {
  const Operand image = channels_first(pixels);
  return spatial_axes(model) == 1 ? squeeze(image, {2}) : image;
}

/// The (y, x) of a list that has `groups` runs of one entry for each spatial axis. `neutral` is the
/// default, and the least that is allowed.
Pair read_pair(Context& c, std::string_view name, int axes, int neutral, int group = 0,
               int groups = 1) {
  const Ints values = c.integers(name, Ints{});
  Pair pair{neutral, neutral};
  if (values.empty()) return pair;
  require(std::ssize(values) == axes * groups, "'{}' has {} entries, not {}", name, values.size(),
          axes * groups);
  for (int i = 0; i < axes; ++i)
    pair[2 - axes + i] = bounded(values[group * axes + i], name, neutral);
  return pair;
}

AutoPad read_auto_pad(Context& c) {
  const int choice = c.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  return choice > kValid ? kExplicit : static_cast<AutoPad>(choice);
}

/// With the padding that "pads" states. `kernel` is false for pooling.
op::Window read_window(Context& c, int axes, const Operand& kernel) {
  require(kernel || c.has("kernel_shape"), "the attribute 'kernel_shape' is missing");
  op::Window window{.size = read_pair(c, "kernel_shape", axes, 1),
                    .stride = read_pair(c, "strides", axes, 1),
                    .dilation = read_pair(c, "dilations", axes, 1),
                    .pad_before = read_pair(c, "pads", axes, 0, 0, 2),
                    .pad_after = read_pair(c, "pads", axes, 0, 1, 2)};
  if (kernel) {
    const Pair size{bounded(kernel.extent(2), "the kernel's height", 1),
                    bounded(kernel.extent(3), "the kernel's width", 1)};
    require(!c.has("kernel_shape") || size == window.size, "kernel_shape {} does not fit {}",
            window.size, kernel.type());
    window.size = size;
  }
  return window;
}

int reach_of(const op::Window& window, int axis) {
  return bounded(int64_t{window.size[axis] - 1} * window.dilation[axis] + 1, "the window's reach",
                 1);
}

void apply_auto_pad(op::Window& window, AutoPad mode, const Operand& pixels) {
  for (int axis = 0; axis < 2 && mode != kExplicit; ++axis) {
    const int64_t extent = pixels.extent(axis + 1);
    const int64_t covered =
        round_up(extent, window.stride[axis]) - window.stride[axis] + reach_of(window, axis);
    const int total = mode == kValid ? 0 : static_cast<int>(std::max<int64_t>(covered - extent, 0));
    window.pad_before[axis] = mode == kSameLower ? total - total / 2 : total / 2;
    window.pad_after[axis] = total - window.pad_before[axis];
  }
}

Operand bias_or_zeros(const Operand& bias, const Operand& weights, int64_t count) {
  return bias ? bias : filled(weights.emitter(), DType::kF32, {count}, 0);
}

/// Where one axis of a transposed convolution's output lies within all that its windows cover.
struct Crop {
  int64_t start;
  int64_t size;
};

std::array<Crop, 2> read_crops(Context& c, const op::Window& window, const Operand& pixels,
                               int axes) {
  const AutoPad mode = read_auto_pad(c);
  const Pair extra = read_pair(c, "output_padding", axes, 0);
  const Ints stated = c.integers("output_shape", Ints{});
  require(stated.empty() || std::ssize(stated) >= axes, "'output_shape' has too few entries");
  std::array<Crop, 2> crops{{{0, 1}, {0, 1}}};
  for (int axis = 2 - axes; axis < 2; ++axis) {
    const int64_t extent = pixels.extent(axis + 1);
    const int64_t full = (extent - 1) * window.stride[axis] + reach_of(window, axis) + extra[axis];
    Crop& crop = crops[axis];
    if (stated.empty() && (mode == kExplicit || mode == kValid)) {
      crop = {window.pad_before[axis], full - window.pad_before[axis] - window.pad_after[axis]};
    } else {
      crop.size = stated.empty() ? extent * window.stride[axis] : stated.end()[axis - 2];
      const int64_t excess =
          std::max<int64_t>(full - bounded(crop.size, "the output's size", 1), 0);
      crop.start = mode == kSameUpper ? excess / 2 : excess - excess / 2;
    }
    bounded(crop.size, "the output's size", 1);
  }
  return crops;
}

/// Splits the last axis of a transposed convolution's weights into [taps, phase]: an output whose
/// place leaves that remainder by the stride sees only those taps, and sees them back to front.
Operand split_into_phases(const Operand& weights, int stride, int dilation) {
  Shape shape = weights.shape();
  const int64_t reach = (shape.back() - 1) * dilation + 1;
  shape.back() *= dilation;
  const Operand dilated = reshape(pad(unsqueeze(weights, -1), -1, 0, dilation - 1), shape);
  const Operand whole = pad(dilated, -1, 0, round_up(reach, stride) - shape.back());
  shape.back() = ceil_div(reach, stride);
  shape.push_back(stride);
  return flip(reshape(whole, shape), -2);
}

/// One ordinary convolution makes every phase of the output as channels, which are then spread out.
Operand transposed_convolution(Context& c) {
  const int axes = spatial_axes(c[0]);
  const Operand x = channels_last(as_image(c[0]));
  const Operand weights = as_image(c[1]);
  const op::Window window = read_window(c, axes, weights);
  const std::array<Crop, 2> crops = read_crops(c, window, x, axes);
  const int groups = bounded(c.integer("group", 1), "group", 1);
  const int64_t ins = weights.extent(0) / groups;
  const int64_t outs = weights.extent(1);
  const auto [sy, sx] = window.stride;

  Operand kernel = reshape(weights, {groups, ins, outs, window.size[0], window.size[1]});
  kernel = transpose(split_into_phases(kernel, sx, window.dilation[1]), {0, 1, 2, 4, 5, 3});
  kernel = transpose(split_into_phases(kernel, sy, window.dilation[0]), {0, 6, 4, 2, 1, 5, 3});
  const int64_t channels = extent_between(kernel.shape(), 0, 4);
  kernel = reshape(kernel, {channels, ins, kernel.extent(5), kernel.extent(6)});
  const Operand bias =
      reshape(bias_or_zeros(c.optional(2), weights, groups * outs), {groups, 1, 1, outs});

  op::Conv conv{.groups = groups};
  for (const int axis : {0, 1}) {
    const int64_t blocks = ceil_div(crops[axis].start + crops[axis].size, window.stride[axis]);
    conv.window.size[axis] = static_cast<int>(kernel.extent(axis + 2));
    conv.window.pad_before[axis] = conv.window.size[axis] - 1;
    conv.window.pad_after[axis] =
        static_cast<int>(std::max<int64_t>(blocks - x.extent(axis + 1), 0));
  }
  Operand y = emit(conv, {x, kernel, reshape(expand(bias, {groups, sy, sx, outs}), {channels})});

  const int64_t n = y.extent(0);
  const int64_t h = y.extent(1);
  const int64_t w = y.extent(2);
  y = groups == 1 ? transpose(reshape(y, {n, h, w, sy, sx * outs}), {0, 1, 3, 2, 4})
                  : transpose(reshape(y, {n, h, w, groups, sy, sx, outs}), {0, 1, 4, 2, 5, 3, 6});
  y = reshape(y, {n, h * sy, w * sx, groups * outs});
  for (const int axis : {0, 1}) y = slice(y, axis + 1, crops[axis].start, crops[axis].size);
  return from_pixels(y, c[0]);
}

/// The padding to add at the end so that a last window may hang over it, as long as that window
/// starts before the padding does.
int overhang(const op::Window& window, int axis, int64_t extent) {
  const int stride = window.stride[axis];
  const int64_t slack =
      extent + window.pad_before[axis] + window.pad_after[axis] - reach_of(window, axis);
  const int64_t last_start = round_up(std::max<int64_t>(slack, 0), stride);
  const bool fits = last_start < extent + window.pad_before[axis] && slack > -stride;
  return fits ? static_cast<int>(last_start - slack) : 0;
}

Operand pool(Context& c, const Operand& input, op::Pool::Kind kind) {
  Operand x = channels_last(as_image(input));
  op::Window window = read_window(c, spatial_axes(input), {});
  apply_auto_pad(window, read_auto_pad(c), x);
  Pair extra{0, 0};
  if (c.flag("ceil_mode"))
    extra = {overhang(window, 0, x.extent(1)), overhang(window, 1, x.extent(2))};
  if (kind == op::Pool::kMeanWithPadding && extra != Pair{0, 0}) {
    // The stated padding counts in the mean, and the overhang does not.
    for (const int axis : {0, 1})
      x = pad(x, axis + 1, window.pad_before[axis], window.pad_after[axis]);
    window.pad_before = window.pad_after = {0, 0};
    kind = op::Pool::kMean;
  }
  for (const int axis : {0, 1}) window.pad_after[axis] += extra[axis];
  return from_pixels(emit(op::Pool{kind, window}, {x}), input);
}

Operand max_pool(Context& c) {
  c.ignore({"storage_order"});  // Of the indices, which are not given.
  return cast(pool(c, cast(c[0], DType::kF32), op::Pool::kMax), c[0].dtype());
}

/// The convolution that ONNX Runtime's optimiser leaves in a saved model.
Operand fused_convolution(Context& c) {
  using enum op::Unary::Kind;
  constexpr std::array kKinds{kIdentity, kRelu, kLeakyRelu, kClip, kSigmoid, kHardSigmoid, kTanh};
  const int kind =
      c.choice("activation", {"", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh"});
  std::vector<float> parameters;
  if (c.has("activation_params")) parameters = c.reals("activation_params");
  parameters.resize(2);
  const Operand y = convolve(c, c[0], c[1], c.optional(2));
  return unary(kKinds[kind], c.has(3) ? y + c[3] : y, parameters[0], parameters[1]);
}

/// Samples each tap at its own offset, then sums the taps with a 1x1 convolution.
Operand deformable_convolution(Context& c) {
  if (spatial_axes(c[0]) != 2) unsupported("a deformable convolution over one axis");
  const Operand& x = c[0];
  const Operand& weights = c[1];
  const op::Window window = read_window(c, 2, weights);
  const int64_t sets = bounded(c.integer("offset_group", 1), "offset_group", 1);
  const int64_t n = x.extent(0);
  const int64_t depth = x.extent(1) / sets;
  const int64_t h = window.positions(0, x.extent(2));
  const int64_t w = window.positions(1, x.extent(3));
  const auto [kh, kw] = window.size;
  const Operand offsets = reshape(c[2], {n * sets, kh, kw, 2, h, w});
  const int64_t taps = int64_t{kh} * kw;

  // A grid holds fractions of the image's size, which are exact if that is a power of two.
  Operand image = channels_last(reshape(x, {n * sets, depth, x.extent(2), x.extent(3)}));
  for (const int axis : {1, 2}) {
    const auto whole = std::bit_ceil(static_cast<std::uint64_t>(image.extent(axis)));
    image = pad(image, axis, 0, static_cast<int64_t>(whole) - image.extent(axis));
  }
  const auto coordinates = [&](int axis) {
    const Operand in_window = iota(c.emitter(), window.size[axis]) * window.dilation[axis];
    const Operand origin = iota(c.emitter(), offsets.extent(4 + axis)) * window.stride[axis] +
                           -window.pad_before[axis];
    const Operand regular = along_axis(in_window, 1 + axis, 6) + along_axis(origin, 4 + axis, 6);
    const Operand place = slice(offsets, 3, axis, 1) + (cast(regular, DType::kF32) + 0.5);
    return reshape(place * (2.0 / image.extent(1 + axis)) + -1, {n * sets, taps, h * w, 1});
  };
  Operand samples = emit(op::GridSample{}, {image, concat({coordinates(1), coordinates(0)}, 3)});
  if (c.has(4)) samples = samples * reshape(c[4], {n * sets, taps, h * w, 1});

  const Operand columns =
      transpose(reshape(samples, {n, sets, taps, h * w, depth}), {0, 3, 1, 4, 2});
  const op::Conv conv{.groups = bounded(c.integer("group", 1), "group", 1)};
  return channels_first(
      emit(conv, {reshape(columns, {n, h, w, x.extent(1) * taps}),
                  reshape(weights, {weights.extent(0), weights.extent(1) * taps, 1, 1}),
                  bias_or_zeros(c.optional(3), weights, weights.extent(0))}));
}

}  // namespace

Operand convolve(Context& c, const Operand& x, const Operand& weights, const Operand& bias) {
  const Operand pixels = channels_last(as_image(x));
  require(weights.rank() == x.rank(), "the weights {} do not fit {}", weights.type(), x.type());
  const Operand kernel = as_image(weights);
  op::Conv conv{.window = read_window(c, spatial_axes(x), kernel),
                .groups = bounded(c.integer("group", 1), "group", 1)};
  apply_auto_pad(conv.window, read_auto_pad(c), pixels);
  return from_pixels(emit(conv, {pixels, kernel, bias_or_zeros(bias, kernel, kernel.extent(0))}),
                     x);
}

Operand average_pool(Context& c, const Operand& x) {
  return pool(c, x, c.flag("count_include_pad") ? op::Pool::kMeanWithPadding : op::Pool::kMean);
}

Operand global_pool(op::Reduce::Kind kind, const Operand& x) {
  if (x.rank() == 4) return channels_first(reduce(kind, channels_last(x), {1, 2}));
  return reduce(kind, x, axes_between(2, x.rank()));
}

OperatorTable convolution_operators() {
  return {
      {"AveragePool", [](Context& c) { return average_pool(c, c[0]); }},
      {"Conv", [](Context& c) { return convolve(c, c[0], c[1], c.optional(2)); }},
      {"ConvTranspose", transposed_convolution},
      {"DeformConv", deformable_convolution},
      {"GlobalAveragePool", [](Context& c) { return global_pool(op::Reduce::kMean, c[0]); }},
      {"GlobalMaxPool", [](Context& c) { return global_pool(op::Reduce::kMax, c[0]); }},
      {"MaxPool", max_pool},
      {"com.microsoft.FusedConv", fused_convolution},
  };
}

}  // namespace besra::lowering
