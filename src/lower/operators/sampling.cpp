// Operators that read between an image's pixels.
#include <cmath>

#include "core/limits.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

/// How Resize interpolates, the same for each axis.
struct Method {
  enum Kernel { kNearest, kLinear, kCubic };
  enum Mapping { kHalfPixel, kSymmetric, kPytorch, kCorners, kAsymmetric, kTfNearest, kCrop };
  enum Rounding { kPreferFloor, kPreferCeil, kFloor, kCeil, kTowardsDetail };

  Kernel kernel = kNearest;
  Mapping mapping = kAsymmetric;
  Rounding rounding = kTowardsDetail;  ///< Before opset 11: down when growing, up when shrinking.
  float cubic_a = -0.75F;
  bool antialias = false;
  bool exclude_outside = false;
  float outside_value = 0;
};

struct ResizedAxis {
  int64_t from = 1;
  int64_t to = 1;
  float scale = 1;
  float crop_start = 0;
  float crop_end = 1;

  bool changes() const { return from != to || scale != 1 || crop_start != 0 || crop_end != 1; }
};

/// Where output `index` lies in the input. It is worked out in f32, as the runtimes that models are
/// checked with do, since rounding decides which pixel is the nearest.
float source_place(Method::Mapping mapping, const ResizedAxis& axis, int64_t index) {
  const auto i = static_cast<float>(index);
  const auto from = static_cast<float>(axis.from);
  const auto to = static_cast<float>(axis.to);
  const float half_pixel = (i + 0.5F) / axis.scale - 0.5F;
  switch (mapping) {
    case Method::kHalfPixel:
      return half_pixel;
    case Method::kSymmetric:
      return from / 2 * (1 - to / (axis.scale * from)) + half_pixel;
    case Method::kPytorch:
      return to > 1 ? half_pixel : 0;
    case Method::kCorners:
      return to > 1 ? i * (from - 1) / (to - 1) : 0;
    case Method::kAsymmetric:
      return i / axis.scale;
    case Method::kTfNearest:
      return (i + 0.5F) / axis.scale;
    case Method::kCrop:
      break;
  }
  if (to <= 1) return (axis.crop_start + axis.crop_end) * (from - 1) / 2;
  return axis.crop_start * (from - 1) +
         i * (axis.crop_end - axis.crop_start) * (from - 1) / (to - 1);
}

int clamp_place(double place, const ResizedAxis& axis) {
  return static_cast<int>(std::fmin(std::fmax(place, 0), static_cast<double>(axis.from - 1)));
}

int nearest_index(const Method& method, const ResizedAxis& axis, int64_t index) {
  const double place = source_place(method.mapping, axis, index);
  if (method.rounding == Method::kPreferFloor) return clamp_place(std::ceil(place - 0.5), axis);
  if (method.rounding == Method::kPreferCeil) return clamp_place(std::floor(place + 0.5), axis);
  const bool up = method.rounding == Method::kCeil ||
                  (method.rounding == Method::kTowardsDetail && axis.scale < 1);
  return clamp_place(up ? std::ceil(place) : std::floor(place), axis);
}

double kernel_weight(const Method& method, double distance) {
  const double d = std::abs(distance);
  if (method.kernel == Method::kLinear) return std::max(1 - d, 0.0);
  const double a = method.cubic_a;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

/// Fills in the taps of one output, which lies at `place` in the input.
void interpolate(const Method& method, const ResizedAxis& axis, double place, double narrowing,
                 std::span<int> indices, std::span<float> weights) {
  const double first = std::floor(place) + 1 - static_cast<double>(indices.size()) / 2;
  double total = 0;
  for (std::size_t tap = 0; tap < indices.size(); ++tap) {
    const double at = first + static_cast<double>(tap);
    indices[tap] = clamp_place(at, axis);
    if (method.exclude_outside && at != indices[tap]) continue;
    weights[tap] = static_cast<float>(kernel_weight(method, (at - place) * narrowing));
    total += weights[tap];
  }
  if (total == 0 || !(method.antialias || method.exclude_outside)) return;
  for (float& weight : weights) weight = static_cast<float>(weight / total);
}

Operand resample(const Operand& x, int along, const Method& method, const ResizedAxis& axis) {
  Emitter& emitter = x.emitter();
  const double narrowing = method.antialias ? std::min(axis.scale, 1.0F) : 1;
  const double radius = std::min<double>((method.kernel == Method::kCubic ? 2 : 1) / narrowing,
                                         limits::kTensorElements);
  const auto taps =
      method.kernel == Method::kNearest ? 1 : 2 * static_cast<int64_t>(std::ceil(radius));
  const Tensor indices = emitter.allocate(DType::kI32, {axis.to, taps});
  const Tensor weights = emitter.allocate(DType::kF32, {axis.to, taps});
  for (int64_t i = 0; i < axis.to; ++i) {
    const std::span<int> row_indices = indices.values<int>().subspan(i * taps, taps);
    const std::span<float> row_weights = weights.values<float>().subspan(i * taps, taps);
    if (method.kernel == Method::kNearest) {
      row_indices[0] = nearest_index(method, axis, i);
      row_weights[0] = 1;
    } else {
      interpolate(method, axis, source_place(method.mapping, axis, i), narrowing, row_indices,
                  row_weights);
    }
  }
  return emit(op::Resample{along}, {x, emitter.constant(indices), emitter.constant(weights)});
}

/// Gives the outputs that a crop puts outside the input their stated value.
Operand fill_outside(const Operand& y, int along, const Method& method, const ResizedAxis& axis) {
  const Tensor inside = y.emitter().allocate(DType::kBool, {axis.to});
  for (int64_t i = 0; i < axis.to; ++i) {
    const float place = source_place(method.mapping, axis, i);
    inside.values<bool>()[i] = 0 <= place && place <= static_cast<float>(axis.from - 1);
  }
  return select(along_axis(y.emitter().constant(inside), along, y.rank()), y,
                like(y, method.outside_value));
}

/// Whether resizing does no more than repeat each element.
bool repeats(const Method& method, const ResizedAxis& axis) {
  if (method.kernel != Method::kNearest || method.mapping == Method::kCrop) return false;
  if (axis.from == 0 || axis.to == 0 || axis.to % axis.from != 0) return false;
  for (int64_t i = 0; i < axis.to; ++i) {
    if (nearest_index(method, axis, i) != i / (axis.to / axis.from)) return false;
  }
  return true;
}

Operand resize_floats(const Operand& x, const Method& method,
                      const std::vector<ResizedAxis>& axes) {
  if (x.rank() == 4 && !axes[0].changes() && !axes[3].changes() && repeats(method, axes[1]) &&
      repeats(method, axes[2])) {
    return emit(op::Upsample{{static_cast<int>(axes[1].to / axes[1].from),
                              static_cast<int>(axes[2].to / axes[2].from)}},
                {x});
  }
  Operand y = x;
  for (int i = 0; i < x.rank(); ++i) {
    if (axes[i].changes()) y = resample(y, i, method, axes[i]);
  }
  for (int i = 0; i < x.rank() && method.mapping == Method::kCrop; ++i) {
    if (axes[i].changes()) y = fill_outside(y, i, method, axes[i]);
  }
  return y;
}

Operand resize(const Operand& x, const Method& method, const std::vector<ResizedAxis>& axes) {
  if (std::ranges::none_of(axes, &ResizedAxis::changes)) return x;
  const Operand real = cast(x, DType::kF32);
  const bool is_image = x.rank() == 4 && !axes[1].changes();
  const Operand y = is_image ? channels_first(resize_floats(channels_last(real), method,
                                                            {axes[0], axes[2], axes[3], axes[1]}))
                             : resize_floats(real, method, axes);
  return cast(y, x.dtype());
}

std::vector<ResizedAxis> unchanged_axes(const Operand& x) {
  std::vector<ResizedAxis> axes;
  for (const int64_t extent : x.shape()) axes.push_back({extent, extent});
  return axes;
}

void set_scales(std::vector<ResizedAxis>& axes, const Axes& chosen,
                const std::vector<float>& scales) {
  require(scales.size() == chosen.size(), "{} scales do not fit {} axes", scales.size(),
          chosen.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    const float size = scales[i] * static_cast<float>(axis.from);
    require(scales[i] > 0 && size < 0x1p24F, "cannot scale an extent of {} by {}", axis.from,
            scales[i]);
    axis.scale = scales[i];
    axis.to = static_cast<int64_t>(size);
  }
}

enum Aspect { kStretch, kNotLarger, kNotSmaller };

void set_sizes(std::vector<ResizedAxis>& axes, const Axes& chosen, const Ints& sizes,
               Aspect aspect) {
  require(sizes.size() == chosen.size(), "{} sizes do not fit {} axes", sizes.size(),
          chosen.size());
  std::vector<float> scales;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    axis.to = bounded(sizes[i], "a size", 0);
    if (axis.from > 0) axis.scale = static_cast<float>(axis.to) / static_cast<float>(axis.from);
    scales.push_back(axis.scale);
  }
  if (aspect == kStretch) return;
  for (const int i : chosen) {
    axes[i].scale = aspect == kNotLarger ? std::ranges::min(scales) : std::ranges::max(scales);
    axes[i].to =
        bounded(std::llround(axes[i].scale * static_cast<float>(axes[i].from)), "a size", 0);
  }
}

Method::Kernel read_kernel(Context& c) {
  const int mode = c.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  return mode > Method::kCubic ? Method::kLinear : static_cast<Method::Kernel>(mode);
}

Method read_method(Context& c) {
  return {.kernel = read_kernel(c),
          .mapping = static_cast<Method::Mapping>(
              c.choice("coordinate_transformation_mode",
                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
          .rounding = static_cast<Method::Rounding>(c.choice(
              "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
          .cubic_a = c.real("cubic_coeff_a", -0.75F),
          .antialias = c.flag("antialias"),
          .exclude_outside = c.flag("exclude_outside"),
          .outside_value = c.real("extrapolation_value", 0)};
}

Operand upsample(Context& c) {
  std::vector<ResizedAxis> axes = unchanged_axes(c[0]);
  set_scales(axes, axes_between(0, c[0].rank()),
             c.has(1) ? to_vector<float>(c.constant(1)) : c.reals("scales"));
  return resize(c[0], {.kernel = read_kernel(c)}, axes);
}

Operand resize_as_given(Context& c) {
  if (c.opset() < 11) return upsample(c);
  const Operand& x = c[0];
  const Method method = read_method(c);
  const auto aspect = static_cast<Aspect>(
      c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  const Axes chosen =
      c.has("axes") ? normalize_axes(c.integers("axes"), x.rank()) : axes_between(0, x.rank());
  std::vector<ResizedAxis> axes = unchanged_axes(x);
  if (c.has(3) && c[3].size() > 0) {
    set_sizes(axes, chosen, c.constant_ints(3), aspect);
  } else {
    set_scales(axes, chosen, to_vector<float>(c.constant(2)));
  }
  if (method.mapping == Method::kCrop) {
    const std::vector<float> region = to_vector<float>(c.constant(1));
    require(region.size() == 2 * chosen.size(), "the region {} does not fit {} axes", c[1].type(),
            chosen.size());
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      axes[chosen[i]].crop_start = region[i];
      axes[chosen[i]].crop_end = region[i + chosen.size()];
    }
  }
  return resize(x, method, axes);
}

Operand grid_sample(Context& c) {
  if (c[0].rank() != 4)
    unsupported("sampling from {}, which is not a batch of images,", c[0].type());
  const op::GridSample sample{.nearest = c.choice("mode", {"linear", "bilinear", "nearest"}) == 2,
                              .padding = static_cast<op::GridSample::Padding>(
                                  c.choice("padding_mode", {"zeros", "border", "reflection"})),
                              .align_corners = c.flag("align_corners")};
  return cast(channels_first(emit(sample, {channels_last(cast(c[0], DType::kF32)), c[1]})),
              c[0].dtype());
}

}  // namespace

OperatorTable sampling_operators() {
  return {
      {"GridSample", grid_sample},
      {"Resize", resize_as_given},
      {"Upsample", upsample},
      {"com.microsoft.GridSample", grid_sample},
  };
}

}  // namespace besra::lowering
