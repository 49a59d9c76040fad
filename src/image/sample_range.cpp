#include "image/sample_range.hpp"

#include <algorithm>
#include <cmath>

#include "core/tensor.hpp"
#include "image/own_range.hpp"

namespace besra {
namespace {

/// Whether every value is one of the 256 from `first` on that lie `step` apart.
bool are_widened_bytes(const Survey& survey, double first, double step) {
  return std::ranges::all_of(survey, [&](const Reading& reading) {
    const double level = (reading.value - first) / step;
    return level > -0.5 && level < 255.5 && std::abs(level - std::rint(level)) < 1e-4;
  });
}

struct Custom {
  Levels range;
  double share;  ///< How much of it a picture must span to be taken as using it.
};

/// The ranges in which people keep pictures, narrowest first. A dim or hazy photo fills little of
/// the usual ones, while a thermal picture fills less still.
std::vector<Custom> customs(DType dtype, bool are_bytes) {
  std::vector<Custom> all = {{{0, 1}, 1.0 / 8}, {{0, 255}, are_bytes ? 1.0 / 8 : 1.0 / 3}};
  for (int bits = 9; bits <= 14; ++bits) all.push_back({range_of_bits(bits), 2.0 / 3});
  if (dtype != DType::kI16) all.push_back({range_of_bits(16), 1.0 / 3});
  all.push_back({range_of_bits(16, true), 2.0 / 3});
  all.push_back({range_of_type(dtype), 2.0 / 3});
  return all;
}

}  // namespace

Levels range_of_deep_samples(const Raster& raster) {
  const DType dtype = raster.samples.dtype();
  const Survey survey = survey_of(raster);
  if (survey.empty()) return range_of_type(dtype);
  if (const auto& stated = raster.stated) {
    // Tags outlive the edits that made them untrue.
    const auto within = [&](double value) { return value >= stated->low && value <= stated->high; };
    if (2 * std::ranges::count_if(survey, within, &Reading::value) >= std::ssize(survey)) {
      return *stated;
    }
  }

  const Levels whole = is_float(dtype) ? Levels{0, 1} : range_of_bits(16, dtype == DType::kI16);
  if (are_widened_bytes(survey, whole.low, span_of(whole) / 255) ||
      (!is_float(dtype) && are_widened_bytes(survey, whole.low, 256))) {
    return whole;
  }

  const Levels scene = scene_range(survey);
  const Levels own = with_fringe(scene, survey);
  const bool is_flat = span_of(own) == 0;
  if (is_flat && !is_float(dtype)) return range_of_type(dtype);
  for (const auto& [range, share] : customs(dtype, are_widened_bytes(survey, 0, 1))) {
    // Resizing and sharpening take floats a little past their ends.
    const double slack = is_float(dtype) ? span_of(range) / 10 : 0;
    const bool holds = own.low >= range.low - slack && own.high <= range.high + slack;
    if (holds && (is_flat || span_of(own) >= share * span_of(range))) return range;
  }
  return is_flat ? whole : with_fringe(scene, raster);
}

}  // namespace besra
