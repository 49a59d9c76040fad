// The transforms of Winograd's convolutions, derived from their interpolation points.
#include "backends/cpu/kernels/winograd.hpp"

#include <algorithm>
#include <array>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

constexpr std::array<double, 3> kMagnitudes = {1, 2, 0.5};

constexpr double power_of(double base, int exponent) {
  return exponent == 0 ? 1 : base * power_of(base, exponent - 1);
}

/// The coefficient of y^degree in the product of y - m^2, over the first `pairs` magnitudes m but
/// number `skipped`.
constexpr double coefficient(int pairs, int skipped, int degree) {
  if (degree < 0) return 0;
  if (pairs == 0) return degree == 0 ? 1 : 0;
  if (pairs - 1 == skipped) return coefficient(pairs - 1, skipped, degree);
  return coefficient(pairs - 1, skipped, degree - 1) -
         power_of(kMagnitudes[pairs - 1], 2) * coefficient(pairs - 1, skipped, degree);
}

/// sum + factor x, where the factor is known when compiling.
HWY_INLINE V add_scaled(V sum, float factor, V x) {
  return factor == 1 ? sum + x : factor == -1 ? sum - x : fma(splat(factor), x, sum);
}

/// Toom and Cook's algorithm for a filter of kTaps, at the points 0 (if kZero), then kPairs pairs
/// of opposite points, then infinity. A pair shares the even and odd parts of its polynomials.
template <int kPairs, int kZero, int kTaps>
struct ToomCook {
  static constexpr int kStride = 1;
  static constexpr int kPoints = kZero + 2 * kPairs + 1;
  static constexpr int kOutputs = kPoints - kTaps + 1;
  static constexpr int kKinds = kPoints;
  static constexpr int kUnitPoint = kZero;

  struct Tables {
    float without[kPairs + 1][kPairs + 1];  ///< By the skipped pair (the last: none), and degree.
    float powers[kPairs][kPoints];
  };
  static constexpr Tables make_tables() {
    Tables tables{};
    for (int pair = 0; pair <= kPairs; ++pair) {
      for (int i = 0; i <= kPairs; ++i) tables.without[pair][i] = coefficient(kPairs, pair, i);
      for (int i = 0; pair < kPairs && i < kPoints; ++i) {
        tables.powers[pair][i] = power_of(kMagnitudes[pair], i);
      }
    }
    return tables;
  }
  static constexpr Tables kTables = make_tables();

  /// The sum of every second x, weighted by the polynomial that skips a pair.
  static HWY_INLINE V alternate_sum(int skipped, const V* x) {
    const int degree = skipped == kPairs ? kPairs : kPairs - 1;
    V sum = x[2 * degree];
    BESRA_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      if (i < degree) sum = add_scaled(sum, kTables.without[skipped][i], x[2 * i]);
    }
    return sum;
  }

  static HWY_INLINE void forward(const V* x, V* y) {
    if constexpr (kZero == 1) y[0] = alternate_sum(kPairs, x);
    BESRA_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const V low = alternate_sum(pair, x + kZero);
      const V high = alternate_sum(pair, x + kZero + 1);
      y[kZero + 2 * pair] = add_scaled(high, kTables.powers[pair][1], low);
      y[kZero + 2 * pair + 1] = add_scaled(high, -kTables.powers[pair][1], low);
    }
    y[kPoints - 1] = alternate_sum(kPairs, x + kZero);
  }

  static HWY_INLINE void backward(const V* x, V* y) {
    V parts[2][kPairs];
    BESRA_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      parts[0][pair] = x[kZero + 2 * pair] + x[kZero + 2 * pair + 1];
      parts[1][pair] = x[kZero + 2 * pair] - x[kZero + 2 * pair + 1];
    }
    BESRA_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      y[i] = parts[i % 2][0];
      BESRA_UNROLL
      for (int pair = 1; pair < kPairs; ++pair) {
        y[i] = add_scaled(y[i], kTables.powers[pair][i], parts[i % 2][pair]);
      }
    }
    if constexpr (kZero == 1) y[0] = y[0] + x[0];
    y[kOutputs - 1] = y[kOutputs - 1] + x[kPoints - 1];
  }

  static constexpr double point(int index) {
    if (index < kZero) return 0;
    return kMagnitudes[(index - kZero) / 2] * ((index - kZero) % 2 == 0 ? 1 : -1);
  }

  static constexpr double tap_weight(int kind, int tap) {
    if (kind == kPoints - 1) return tap == kTaps - 1 ? 1 : 0;
    double weight = power_of(point(kind), tap);
    for (int other = 0; other < kPoints - 1; ++other) {
      if (other != kind) weight /= point(kind) - point(other);
    }
    return weight;
  }
};

/// A filter of three taps with a stride of 2 is one of two taps on the even pixels, plus one of a
/// single tap on the odd pixels, which need no transform and share a weight.
template <class Even>
struct Strided {
  static constexpr int kStride = 2;
  static constexpr int kOutputs = Even::kOutputs;
  static constexpr int kPoints = Even::kPoints + kOutputs;
  static constexpr int kKinds = Even::kKinds + 1;
  static constexpr int kUnitPoint = Even::kUnitPoint;

  static HWY_INLINE void forward(const V* x, V* y) {
    V even[Even::kPoints];
    BESRA_UNROLL
    for (int i = 0; i < Even::kPoints; ++i) even[i] = x[2 * i];
    Even::forward(even, y);
    BESRA_UNROLL
    for (int i = 0; i < kOutputs; ++i) y[Even::kPoints + i] = x[2 * i + 1];
  }

  static HWY_INLINE void backward(const V* x, V* y) {
    Even::backward(x, y);
    BESRA_UNROLL
    for (int i = 0; i < kOutputs; ++i) y[i] = y[i] + x[Even::kPoints + i];
  }

  static constexpr double tap_weight(int kind, int tap) {
    if (kind == Even::kKinds) return tap == 1 ? 1 : 0;
    return tap == 1 ? 0 : Even::tap_weight(kind, tap / 2);
  }
};

template <int kCount>
HWY_INLINE void load_line(const float* from, int64_t stride, V (&line)[kCount]) {
  BESRA_UNROLL
  for (int i = 0; i < kCount; ++i) line[i] = load(from + i * stride);
}

template <int kCount>
HWY_INLINE void store_line(const V (&line)[kCount], float* to, int64_t stride) {
  BESRA_UNROLL
  for (int i = 0; i < kCount; ++i) store(line[i], to + i * stride);
}

/// One vector of channels, whose pixels are at(y, x).
template <class Line, class Load>
HWY_INLINE void transform_vector(const Load& at, float* positions, int64_t stride) {
  constexpr int kPoints = Line::kPoints;
  static_assert(kPoints <= WinogradScheme::kMostPoints);
  V half[kPoints][kPoints];
  V in[kPoints];
  V out[kPoints];
  for (int x = 0; x < kPoints; ++x) {
    BESRA_UNROLL
    for (int y = 0; y < kPoints; ++y) in[y] = at(y, x);
    Line::forward(in, out);
    BESRA_UNROLL
    for (int y = 0; y < kPoints; ++y) half[y][x] = out[y];
  }
  for (int y = 0; y < kPoints; ++y) {
    Line::forward(half[y], out);
    store_line(out, positions + y * kPoints * stride, stride);
  }
}

struct SquareLoad {
  Square<const float> pixels;
  int64_t channel;
  HWY_INLINE V operator()(int y, int x) const {
    return load(pixels.start + x * pixels.pixel_stride + channel + y * pixels.row_stride);
  }
};

template <int kPoints, class Lanes>
struct ScatteredLoad {
  const float* const* pixels;
  int64_t channel;
  Lanes lanes;
  HWY_INLINE V operator()(int y, int x) const {
    return lanes.load(pixels[y * kPoints + x] + channel);
  }
};

template <class Line>
void transform_input(Square<const float> pixels, int64_t channels, float* positions,
                     int64_t stride) {
  for (int64_t c = 0; c < channels; c += kLanes)
    transform_vector<Line>(SquareLoad{pixels, c}, positions + c, stride);
}

template <class Line>
void transform_scattered(const float* const* pixels, int64_t channels, float* positions,
                         int64_t stride) {
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) {
    transform_vector<Line>(ScatteredLoad<Line::kPoints, Whole>{pixels, c, {}}, positions + c,
                           stride);
  }
  if (c == channels) return;
  transform_vector<Line>(ScatteredLoad<Line::kPoints, Partial>{pixels, c, Partial(channels - c)},
                         positions + c, stride);
}

template <class Line>
void transform_output(const float* positions, int64_t stride, int64_t channels,
                      Square<float> pixels) {
  constexpr int kPoints = Line::kPoints;
  constexpr int kOutputs = Line::kOutputs;
  for (int64_t c = 0; c < channels; c += kLanes) {
    V half[kOutputs][kPoints];
    V in[kPoints];
    V out[kOutputs];
    for (int x = 0; x < kPoints; ++x) {
      load_line(positions + x * stride + c, kPoints * stride, in);
      Line::backward(in, out);
      BESRA_UNROLL
      for (int y = 0; y < kOutputs; ++y) half[y][x] = out[y];
    }
    for (int y = 0; y < kOutputs; ++y) {
      Line::backward(half[y], out);
      store_line(out, pixels.start + y * pixels.row_stride + c, pixels.pixel_stride);
    }
  }
}

/// Each kind's weight, as a sum over the three taps.
template <class Line>
constexpr auto kTapWeights = [] {
  std::array<std::array<float, 3>, Line::kKinds> weights{};
  for (int kind = 0; kind < Line::kKinds; ++kind) {
    for (int tap = 0; tap < 3; ++tap) weights[kind][tap] = Line::tap_weight(kind, tap);
  }
  return weights;
}();

/// For factors that are known when compiling. Opposite points share the sum of the outer taps.
HWY_INLINE V mix(const std::array<float, 3>& factors, const V (&g)[3]) {
  if (factors[0] == 0 && factors[2] == 0) return splat(factors[1]) * g[1];
  V sum = factors[0] == 0 ? splat(factors[2]) * g[2] : splat(factors[0]) * g[0];
  if (factors[0] != 0 && factors[2] != 0) sum = add_scaled(sum, factors[2], g[2]);
  return factors[1] == 0 ? sum : add_scaled(sum, factors[1], g[1]);
}

template <class Line>
void transform_weights(int row, const float* in, int64_t channels, int64_t width, float* out,
                       int64_t out_stride) {
  const V top = splat(kTapWeights<Line>[row][0]);
  const V middle = splat(kTapWeights<Line>[row][1]);
  const V bottom = splat(kTapWeights<Line>[row][2]);
  for (int64_t c = 0; c < channels; ++c, in += 9 * width, out += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      V g[9];
      load_line(in + i, width, g);
      V columns[3];
      BESRA_UNROLL
      for (int x = 0; x < 3; ++x)
        columns[x] = fma(top, g[x], fma(middle, g[3 + x], bottom * g[6 + x]));
      BESRA_UNROLL
      for (int x = 0; x < Line::kKinds; ++x)
        store(mix(kTapWeights<Line>[x], columns), out + x * out_stride + i);
    }
  }
}

template <class Line>
WinogradScheme scheme_of(std::string_view name) {
  return {.name = name,
          .stride = Line::kStride,
          .outputs = Line::kOutputs,
          .points = Line::kPoints,
          .kinds = Line::kKinds,
          .unit_point = Line::kUnitPoint,
          .transform_input = &transform_input<Line>,
          .transform_scattered = &transform_scattered<Line>,
          .transform_output = &transform_output<Line>,
          .transform_weights = &transform_weights<Line>};
}

std::array<WinogradScheme, 5> schemes() {
  return {scheme_of<ToomCook<1, 1, 3>>("F(2,3)"), scheme_of<ToomCook<2, 1, 3>>("F(4,3)"),
          scheme_of<ToomCook<3, 0, 3>>("F(5,3)"), scheme_of<ToomCook<3, 1, 3>>("F(6,3)"),
          scheme_of<Strided<ToomCook<2, 0, 2>>>("F(4,3)/2")};
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

std::vector<WinogradScheme> winograd_schemes(Isa isa) {
  const auto all = BESRA_FOR_ISA(isa, schemes)();
  return {all.begin(), all.end()};
}

}  // namespace besra::cpu
#endif
