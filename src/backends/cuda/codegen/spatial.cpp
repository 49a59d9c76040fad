// Formulas that slide over, or sample, an image.
#include <algorithm>

#include "backends/cuda/codegen/formulas.hpp"

namespace besra::cuda {
namespace {

constexpr int kChannelAxis = 3;
constexpr int kMostUnrolledTaps = 25;

bool crosses_pixels(Lanes lanes) { return lanes.axis == 1 || lanes.axis == 2; }

/// Whether the pixel that is nearest to a tap outside the image is always in the same window.
bool can_clamp(const op::Window& window, const Shape& image) {
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    return window.dilation[axis] == 1 && image[axis + 1] > 0 &&
           std::max(window.pad_before[axis], window.pad_after[axis]) < window.size[axis];
  });
}

/// Runs `statements` for each tap (ky, kx) of the window that falls on a pixel (y, x) of `image`.
/// If it `clamps`, the other taps take the nearest pixel, so that no branch keeps the loads apart.
std::string for_each_tap(const op::Window& window, const Shape& image, std::string_view statements,
                         bool clamps = false) {
  const int taps = window.size[0] * window.size[1];
  const auto coordinate = [&](int axis, std::string_view tap) {
    const std::string exact =
        fmt::format("i{} * {}U + {} * {}U - {}U", axis + 1, window.stride[axis], tap,
                    window.dilation[axis], window.pad_before[axis]);
    return clamps ? fmt::format("min(max(i32({}), 0), {})", exact, image[axis + 1] - 1) : exact;
  };
  const bool is_padded =
      window.pad_before != std::array{0, 0} || window.pad_after != std::array{0, 0};
  return fmt::format(
      "\n#pragma unroll {}\nfor (u32 tap = 0; tap < {}; ++tap) {{ "
      "const u32 ky = tap / {}, kx = tap % {}, y = {}, x = {}; if ({}) {{ {} }} }}",
      taps <= kMostUnrolledTaps ? taps : 1, taps, window.size[1], window.size[1],
      coordinate(0, "ky"), coordinate(1, "kx"),
      clamps || !is_padded ? "true" : fmt::format("y < {}U && x < {}U", image[1], image[2]),
      statements);
}

}  // namespace

Formula formula_of(const op::Conv& conv, const FormulaContext& c) {
  if (c.lanes.width > 1) return std::nullopt;
  const Shape& weights = c.input_shape(1);
  const int64_t run = conv.groups == 1 && weights[1] <= kShortLine ? weights[1] : 1;
  const std::string channel =
      fmt::format("i3 / {}U * {}U + c", weights[0] / conv.groups, weights[1]);
  const std::string pixel = c.writer.read(
      c.input(0), {"i0", "y", "x", conv.groups == 1 ? "c" : channel}, lanes_along(3, run));
  const std::string filter =
      c.writer.read(c.input(1), {"i3", "c", "ky", "kx"}, lanes_along(1, run));
  const std::string products = fmt::format(
      "for (u32 c = 0; c < {0}; c += {1}) {{ const auto a = {2}; const auto b = {3}; "
      "sum += reduce_lanes<Sum, f32>(each<f32, {1}>([&](int l) {{ return a[l] * b[l]; }})); }}",
      weights[1], run, pixel, filter);

  const std::string bias = c.writer.read(c.input(2), {"i3"});
  const auto add_residual = [&](op::Conv::Residual when) {
    if (conv.residual != when) return std::string();
    return fmt::format("sum += {}[0];", c.writer.read(c.input(3), c.index()));
  };
  return fmt::format("f32 sum = {}[0]; {} {} sum = {}; {} return {{sum}};", bias,
                     for_each_tap(conv.window, c.input_shape(), products),
                     add_residual(op::Conv::kBeforeActivation), apply_unary(conv.activation, "sum"),
                     add_residual(op::Conv::kAfterActivation));
}

Formula formula_of(const op::Pool& pool, const FormulaContext& c) {
  if (crosses_pixels(c.lanes)) return std::nullopt;
  const std::string pixel = c.writer.read(c.input(0), {"i0", "y", "x", "i3"}, c.lanes);
  if (pool.kind == op::Pool::kMax) {
    const DType dtype = c.type().dtype;
    const char* lowest = dtype == DType::kI8 ? "-128" : dtype == DType::kU8 ? "0" : "-infinity()";
    const auto [type, larger] =
        is_float(dtype) ? std::pair("f32", "fmaxf") : std::pair("i32", "max");
    const std::string step = fmt::format(
        "const auto pixel = {0}; "
        "total = each<{1}, {2}>([&](int l) {{ return {3}(total[l], {1}(pixel[l])); }});",
        pixel, type, c.lanes.width, larger);
    return fmt::format(
        "auto total = splat<{}, {}>({}); {} return {};", type, c.lanes.width, lowest,
        for_each_tap(pool.window, c.input_shape(), step, can_clamp(pool.window, c.input_shape())),
        c.each("total[l]"));
  }
  const std::string step = fmt::format("const auto pixel = {}; total = {}; ++count;", pixel,
                                       c.each("total[l] + pixel[l]"));
  const std::string divisor =
      pool.kind == op::Pool::kMean ? "count" : literal(pool.window.size[0] * pool.window.size[1]);
  return fmt::format("auto total = {}; f32 count = 0; {} return {};", c.splat("0"),
                     for_each_tap(pool.window, c.input_shape(), step),
                     c.each(fmt::format("total[l] * (1 / {})", divisor)));
}

Formula formula_of(const op::Upsample& upsample, const FormulaContext& c) {
  if (crosses_pixels(c.lanes)) return std::nullopt;
  Index index = c.index();
  for (const int axis : {0, 1}) index[axis + 1] += fmt::format(" / {}U", upsample.factor[axis]);
  return fmt::format("return {};", c.writer.read(c.input(0), index, c.lanes));
}

Formula formula_of(const op::Resample& resample, const FormulaContext& c) {
  if (c.lanes.axis == resample.axis) return std::nullopt;
  Index index = c.index();
  const Index tap{std::exchange(index[resample.axis], "at"), "tap"};
  const std::string at = c.writer.read(c.input(1), tap);
  const std::string weight = c.writer.read(c.input(2), tap);
  return fmt::format(
      "auto sum = {}; for (int tap = 0; tap < {}; ++tap) {{ const u32 at = within({}[0], {}); "
      "const f32 weight = {}[0]; const auto x = {}; sum = {}; }} return sum;",
      c.splat("0"), c.input_shape(1)[1], at, c.input_shape()[resample.axis], weight,
      c.writer.read(c.input(0), index, c.lanes), c.each("sum[l] + weight * x[l]"));
}

Formula formula_of(const op::GridSample& sample, const FormulaContext& c) {
  if (c.lanes.width > 1 && c.lanes.axis != kChannelAxis) return std::nullopt;
  const Shape& image = c.input_shape();
  const auto coordinate = [&](int lane, int64_t extent) {
    return fmt::format("{}(locate<{}, {}, {}>(grid[{}]))", sample.nearest ? "rintf" : "",
                       static_cast<int>(sample.padding), sample.align_corners, extent, lane);
  };
  const std::string grid = c.writer.read(c.input(1), {"i0", "i1", "i2", "0U"}, {kChannelAxis, 2});
  return fmt::format(
      "const auto grid = {}; "
      "return sample_bilinear<{}, {}, {}>({}, {}, [&](u32 y, u32 x) {{ return {}; }});",
      grid, image[1], image[2], c.lanes.width, coordinate(0, image[2]), coordinate(1, image[1]),
      c.writer.read(c.input(0), {"i0", "y", "x", "i3"}, c.lanes));
}

Formula formula_of(const op::RoiAlign& align, const FormulaContext& c) {
  if (c.lanes.width > 1 && c.lanes.axis != kChannelAxis) return std::nullopt;
  std::string body =
      fmt::format("const auto box = {}; ", c.writer.read(c.input(0), {"i0", "0U"}, {1, 4}));
  body += fmt::format("const u64 source = {}[0]; ", c.writer.read(c.input(1), {"i0"}));
  int64_t first_image = 0;
  for (int map = 0; map < std::ssize(align.scales); ++map) {
    const Shape& shape = c.input_shape(2 + map);
    const auto bin_axis = [&](int axis) {
      return fmt::format("BinAxis<{}, {}, {}, {}, {}>(box[{}], box[{}], {}, i{})", shape[1 + axis],
                         align.size[axis], align.samples, op::RoiAlign::kMostSamples,
                         align.half_pixel, 1 - axis, 3 - axis, literal(align.scales[map]),
                         1 + axis);
    };
    body += fmt::format(
        "if (const u64 image = source - {}; image < {}) "
        "return pool_bin<{}>({}, {}, [&](u32 y, u32 x) {{ return {}; }});\n    ",
        first_image, shape[0], c.lanes.width, bin_axis(0), bin_axis(1),
        c.writer.read(c.input(2 + map), {"u32(image)", "y", "x", "i3"}, c.lanes));
    first_image += shape[0];
  }
  return fmt::format("{}return {};", body, c.splat("0"));
}

}  // namespace besra::cuda
