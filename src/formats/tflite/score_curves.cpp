#include "formats/tflite/score_curves.hpp"

#include <limits>

#include "core/numbers.hpp"

namespace besra::tflite {
namespace {

constexpr std::size_t kMostCurves = 1'000'000;

ScoreCalibration::Curve parse_curve(std::string_view line) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const std::vector<std::string_view> words = split(line, ',');
  require(words.size() == 3 || words.size() == 4, "needs 3 or 4 numbers, not {}", words.size());
  const auto number = [&](std::size_t index, float least) {
    const std::string_view word = trim(words[index]);
    return static_cast<float>(
        parse_number<double>(word.substr(word.starts_with('+') ? 1 : 0), least, kLargest));
  };
  ScoreCalibration::Curve curve{number(0, 0), number(1, -kLargest), number(2, -kLargest)};
  if (words.size() == 4) curve.min_score = number(3, -kLargest);
  return curve;
}

}  // namespace

std::vector<std::optional<ScoreCalibration::Curve>> parse_score_curves(std::string_view text) {
  require(!text.empty(), "is empty");
  std::vector<std::optional<ScoreCalibration::Curve>> curves;
  // Every line counts, so what follows the last line end is a class without a curve.
  for (const std::string_view line : split(text, '\n')) {
    require(curves.size() < kMostCurves, ErrorCode::kLimitExceeded, "is past the limit of {} lines",
            kMostCurves);
    auto& curve = curves.emplace_back();
    if (trim(line).empty()) continue;
    curve = with_context(fmt::format("line {}", curves.size()), [&] { return parse_curve(line); });
  }
  return curves;
}

}  // namespace besra::tflite
