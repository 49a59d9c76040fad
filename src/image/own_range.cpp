#include "image/own_range.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace besra {
namespace {

/// To widen the range by the span of its bulk takes this share of the picture.
constexpr double kPrice = 0.003;

template <class T>
bool shows(const Raster& raster, const T* pixel, int color) {
  const auto value = static_cast<double>(pixel[color]);
  return std::isfinite(value) && value != raster.no_data &&
         (raster.alpha == Alpha::kNone || pixel[raster.color_count()] > 0);
}

bool varies(const Reading& reading) { return reading.step != 0; }

Survey take_readings(const Raster& raster, std::int64_t most) {
  const std::int64_t width = raster.width();
  const std::int64_t pixels = width * raster.height();
  const int colors = raster.color_count();
  std::int64_t stride = (pixels * colors + most - 1) / most;
  while (std::gcd(stride, width) > 1) ++stride;  // Or it would keep to a few columns.

  Survey survey;
  survey.reserve((pixels / stride + 1) * colors);
  for (std::int64_t i = 0; i < pixels; i += stride) {
    const Raster::Pixel pixel = raster.pixel(i);
    const Raster::Pixel neighbour = raster.pixel((i + width + 1) % pixels);
    for (int c = 0; c < colors; ++c) {
      if (!shows(raster, pixel.data(), c)) continue;
      const double step = std::abs(pixel[c] - neighbour[c]);
      survey.push_back({pixel[c], std::isnan(step) ? HUGE_VAL : step});
    }
  }
  return survey;
}

/// How far the range goes from `edge` into `tail`, where each reading pays for `worth` of the way.
/// Stuck pixels and words of telemetry pay nothing, since they are unlike their neighbours.
double reach_into(std::span<Reading> tail, double edge, double middle, double worth) {
  const auto distance = [&](const Reading& reading) { return std::abs(reading.value - edge); };
  std::ranges::sort(tail, {}, distance);
  double end = edge;
  double paid = 0;
  double best = 0;
  for (const Reading& reading : tail) {
    if (reading.step > std::abs(reading.value - middle) / 4) continue;
    paid += worth;
    if (paid - distance(reading) <= best) continue;
    best = paid - distance(reading);
    end = reading.value;
  }
  return end;
}

/// How many times less contrast the bulk can do with than a scene of things: mere noise needs one
/// level of grey, and a smooth sky needs few.
double plainness(std::span<Reading> bulk, double span) {
  const auto median = bulk.begin() + std::ssize(bulk) / 2;
  std::ranges::nth_element(bulk, median, {}, &Reading::step);
  const double noise = median->step;
  if (noise >= span / 4) return 256;
  const auto is_edge = [&](const Reading& reading) { return reading.step > 5 * noise; };
  return std::ranges::count_if(bulk, is_edge) > std::ssize(bulk) / 100 ? 1 : 6;
}

/// Grows a range by the values that lie within a quarter of its first span.
class Fringe {
 public:
  explicit Fringe(Levels scene)
      : range(scene), limit_{scene.low - span_of(scene) / 4, scene.high + span_of(scene) / 4} {}

  void add(double value) {
    if (is_near(value)) range = {std::min(range.low, value), std::max(range.high, value)};
  }

  template <class T>
  void add_row(const Raster& raster, const T* row) {
    const int colors = raster.color_count();
    const int channels = raster.channels();
    const T* const end = row + std::int64_t{raster.width()} * channels;
    for (int c = 0; c < colors; ++c) {
      // Both are samples, so T holds them.
      const auto low = static_cast<T>(range.low);
      const auto high = static_cast<T>(range.high);
      for (const T* pixel = row; pixel != end; pixel += channels) {
        if (pixel[c] >= low && pixel[c] <= high) continue;
        if (!is_near(pixel[c]) || !shows(raster, pixel, c)) continue;
        // Words of telemetry land here by chance, and alone.
        const T* const beside = pixel == row ? end - channels : pixel - channels;
        if (is_near(beside[c])) add(pixel[c]);
      }
    }
  }

  Levels range;

 private:
  bool is_near(double value) const { return value >= limit_.low && value <= limit_.high; }

  Levels limit_;
};

}  // namespace

Survey survey_of(const Raster& raster) {
  constexpr int kGlance = 1 << 13, kCloseLook = 1 << 20;
  Survey glance = take_readings(raster, kGlance);
  // A picture that is nearly all blank has its scene in a few pixels.
  if (std::ranges::count_if(glance, varies) >= kGlance / 32) return glance;
  return take_readings(raster, kCloseLook);
}

Levels scene_range(const Survey& survey) {
  Survey scene;
  scene.reserve(survey.size());
  std::ranges::copy_if(survey, std::back_inserter(scene), varies);
  const std::ptrdiff_t tenth = std::ssize(scene) / 10;
  Levels bulk{};
  if (!scene.empty()) {
    std::ranges::nth_element(scene, scene.begin() + tenth, {}, &Reading::value);
    bulk.low = scene[tenth].value;
    const auto last = scene.end() - 1 - tenth;
    std::ranges::nth_element(scene.begin() + tenth, last, scene.end(), {}, &Reading::value);
    bulk.high = last->value;
  }
  if (span_of(bulk) == 0) {
    const auto [least, greatest] = std::ranges::minmax(survey, {}, &Reading::value);
    return {least.value, greatest.value};
  }

  const std::span inner = std::span(scene).subspan(tenth, scene.size() - 2 * tenth);
  const double worth =
      span_of(bulk) * plainness(inner, span_of(bulk)) / (kPrice * std::ssize(scene));
  const double middle = std::midpoint(bulk.low, bulk.high);
  return {reach_into(std::span(scene).first(tenth), bulk.low, middle, worth),
          reach_into(std::span(scene).last(tenth), bulk.high, middle, worth)};
}

Levels with_fringe(Levels scene, const Survey& survey) {
  Fringe fringe(scene);
  for (const Reading& reading : survey) fringe.add(reading.value);
  return fringe.range;
}

Levels with_fringe(Levels scene, const Raster& raster) {
  Fringe fringe(scene);
  std::vector<double> row(static_cast<std::size_t>(raster.width()) * raster.channels());
  for (int y = 0; y < raster.height(); ++y) {
    if (raster.samples.dtype() == DType::kU16) {
      fringe.add_row(raster, raster.row<std::uint16_t>(y));
    } else {
      raster.read_row(y, row);
      fringe.add_row(raster, row.data());
    }
  }
  return fringe.range;
}

}  // namespace besra
