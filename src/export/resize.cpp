#include "export/resize.hpp"

#include <cmath>

#include "image/levels.hpp"

namespace besra {
namespace {

using enum Interpolation;

constexpr float kOne = 1 << 11;

Term real(const Term& any, double value) {
  return any.with(any.writer->weight(make_scalar(value)));
}
Term whole(const Term& any, int value) { return any.with(any.writer->weight(make_scalar(value))); }

/// 0, 1, 2… as i64. Not every runtime has Floor for doubles, so casts do the rounding down.
Term counting_to(const Term& end) {
  Writer& w = *end.writer;
  return end.with(
      w.add("Range", {w.integer(0), end.as(DType::kI64).reshape({}).name, w.integer(1)}));
}

/// PositionTaps for a whole axis. Both are [taps, positions].
struct Taps {
  Term sources;  ///< f32, and not yet clamped.
  Term weights;  ///< Whole numbers. A single tap has none.
};

/// Keys' cubic, up to a distance of 2.
Term cubic(const Term& d, double a, DType type) {
  const auto number = [&](double value) {
    return d.with(d.writer->weight(make_scalar(value).to(type)));
  };
  const Term inner = (d * number(a + 2) - number(a + 3)) * d * d + number(1);
  const Term outer = ((d * number(a) - number(5 * a)) * d + number(8 * a)) * d - number(4 * a);
  // Not every runtime has Where for doubles.
  const Term is_far = d.as(DType::kF32).above(1).as(type);
  return outer * is_far + inner * (number(1) - is_far);
}

Taps antialiased_taps(const Term& centres, const Term& step, const Term& from,
                      Interpolation filter) {
  const auto number = [&](double value) { return real(step, value); };
  const Term half = number(0.5);
  const Term radius = step.at_least(number(1));
  const Term reach = radius * number(support_of(filter));
  const Term first = (centres - reach + half).at_least(number(0)).as(DType::kI64);
  const Term sources =
      (first + counting_to(reach + reach + number(1)).reshape({-1, 1})).as(DType::kF64);
  const Term is_within = from.above(sources.as(DType::kF32)).as(DType::kF64);
  const Term distances = (sources - centres + half).apply("Abs") / radius;
  const Term heights =
      is_within * (filter == kAntialias ? (number(1) - distances).at_least(number(0))
                                        : cubic(distances.at_most(number(2)), -0.5, DType::kF64));
  // A cast cuts towards zero.
  const Term weights = heights / heights.sum(0) * number(kOne * kOne);
  const Term is_negative = (weights.as(DType::kF32) * -1).above(0).as(DType::kF64);
  return {sources.as(DType::kF32), weights + half - is_negative};
}

/// As resized_axis().
Term step_of(const Term& from, const Term& to, Interpolation filter) {
  const Term source = from.as(DType::kF64);
  const Term resized = to.as(DType::kF64);
  if (filter == kAlignCorners) {
    const Term one = real(source, 1);
    return (source - one) / (resized - one).at_least(one);
  }
  return is_antialiased(filter) ? source / resized : (resized / source).apply("Reciprocal");
}

Taps taps_of(const Term& from, const Term& to, Interpolation filter) {
  const Term step = step_of(from, to, filter);
  const Term positions = counting_to(to).reshape({1, -1});
  if (filter == kNearest) {
    const Term picks = (positions.as(DType::kF64) * step).as(DType::kI64);
    const Term exact = positions * from.as(DType::kI64) / to.as(DType::kI64);
    return {if_doubles(step, picks.as(DType::kF32), exact.as(DType::kF32))};
  }
  const Term centres = (positions.as(DType::kF64) + real(step, 0.5)) * step;
  if (filter == kNearestExact) return {centres.as(DType::kI64).as(DType::kF32)};
  if (is_antialiased(filter)) return antialiased_taps(centres, step, from, filter);

  const Term place =
      (has_half_pixels(filter) ? centres - real(step, 0.5) : positions.as(DType::kF64) * step)
          .as(DType::kF32);
  const Term before = place.apply("Floor");
  const Term fraction = place - before;
  if (is_bilinear(filter)) {
    const Term second = (fraction * kOne).apply("Round");
    return {join({before, before + 1}, 0), join({second * -1 + kOne, second}, 0)};
  }
  const Term taps = place.constant({0, 1, 2, 3}).reshape({4, 1});
  return {before + taps + -1,
          (cubic((fraction + 1 - taps).apply("Abs"), -0.75, DType::kF32) * kOne).apply("Round")};
}

/// Each tap's rows of `x` [source, A, B] times its weight, as i32 [taps, resized, A, B].
Term weighted(const Term& x, const Term& from, const Term& to, Interpolation filter) {
  const auto [sources, weights] = taps_of(from, to, filter);
  const Term within = sources.apply("Relu").at_most(from + -1).as(DType::kI64);
  const Term rows = x.apply("Gather", {within.name}).as(DType::kI32);
  return weights ? rows * weights.as(DType::kI32).reshape({0, 0, 1, 1}) : rows;
}

/// (sum + bias) >> shift, as f32. The last bits go as floats, since some runtimes round a division
/// of integers to the nearest.
Term shifted(const Term& sum, int bias, int shift) {
  const int early = std::max(shift - 8, 0);
  const Term coarse = early > 0 ? sum / whole(sum, 1 << early) : sum;
  return ((coarse.as(DType::kF32) + static_cast<float>(bias >> early)) *
          std::ldexp(1.0F, early - shift))
      .apply("Floor");
}

/// GaussianTaps for a whole axis, applied to `x`, [source, A, B]. It gives [to, A, B].
Term blurred(const Term& x, const Term& from, int to, const Term& scale, const Term& offset,
             Interpolation filter) {
  const Term one = from.constant({1});
  const Term step = one / scale;
  const Term end = from.constant({static_cast<float>(to)});
  const Term low = (offset * step * -1).apply("Round");
  const Term high = (((end - offset) * step).apply("Round") + -1).at_least(low);
  const Term positions = counting_to(end).as(DType::kF32);
  Term place = (positions - offset + 0.5F) * step + -0.5F;
  if (filter == kGaussian) place = place.at_least(low).at_most(high);
  const Term before = place.apply("Floor");
  const Term fraction = place - before;

  const Term sigma = ((step + -1) * 0.5F).at_least(from.constant({1e-5F}));
  const Term radius = filter == kGaussian ? (sigma * 3 + -1e-4F).apply("Ceil")
                                          : (sigma * 4 + 0.5001F).apply("Floor");
  const Term distances = counting_to(radius * 2 + 2).as(DType::kF32).reshape({-1, 1}) - radius;
  const auto blur = [&](const Term& d) {
    const Term heights = (d * d / (sigma * sigma * -2)).apply("Exp");
    const Term cut = heights.only_where((radius + 0.5F).above(d.apply("Abs")));
    return cut / cut.sum(0);
  };
  const Term weights = blur(distances) * (one - fraction) + blur(distances + -1) * fraction;

  const Term mirrored = high - (high - low - (before + distances - low).apply("Abs")).apply("Abs");
  const Term pixels = mirrored.apply("Relu").at_most(from + -1);
  const Term on_picture = weights.only_where(one.above((pixels - mirrored).apply("Abs")));
  const Term rows = x.apply("Gather", {pixels.as(DType::kI64).name});
  return (rows * on_picture.reshape({0, 0, 1, 1}))
      .apply("ReduceSum", {x.writer->ints({0})}, {{"keepdims", int64_t{0}}});
}

}  // namespace

Term write_gaussian_resize(const Term& levels, const Term& from, Size to, const Term& scale,
                           const Term& offset, Interpolation filter) {
  const auto along = [&](const Term& x, const Ints& order, int axis, int side) {
    const auto own = [&](const Term& pair) { return pair.columns(axis, axis + 1); };
    return blurred(x.with(x.writer->transpose(x.name, order)), own(from), side, own(scale),
                   own(offset), filter);
  };
  const Term x = along(along(levels, {1, 2, 0}, 0, to.width), {2, 0, 1}, 1, to.height);
  return x.with(x.writer->transpose(x.name, {2, 0, 1}));
}

Term if_doubles(const Term& probe, const Term& precise, const Term& fallback) {
  const Term nudge = probe + probe * real(probe, 1e-12) - probe;
  return nudge.as(DType::kF32).above(0).apply("Where", {precise.name, fallback.name});
}

Term write_resize(const Term& levels, const Term& from, const Term& to, Interpolation filter) {
  Writer& w = *levels.writer;
  const auto summed = [&](const Term& products) {
    return products.apply("ReduceSum", {w.ints({0})}, {{"keepdims", int64_t{0}}});
  };
  // The axis that is resized goes first, so that a runtime copies and multiplies long rows.
  const auto turned = [&](const Term& x, const Ints& order) {
    return x.with(w.transpose(x.name, order));
  };
  Term x =
      summed(weighted(turned(levels, {1, 2, 0}), from.columns(0, 1), to.columns(0, 1), filter));
  if (across_shift(filter) > 0) x = shifted(x, across_bias(filter), across_shift(filter));
  if (filter == kAntialiasBicubic) x.name = w.clip(x.name, 0, 255);
  x = weighted(turned(x, {2, 0, 1}), from.columns(1, 2), to.columns(1, 2), filter);
  if (is_bilinear(filter)) {
    x = shifted(summed(shifted(x, 0, 16)), 2, 2);
  } else {
    x = filter == kNearest || filter == kNearestExact
            ? summed(x)
            : shifted(summed(x), 1 << (kDownShift - 1), kDownShift);
  }
  return turned(x.with(w.clip(x.as(DType::kF32).name, 0, 255)), {2, 0, 1});
}

}  // namespace besra
