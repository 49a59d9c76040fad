#include "backends/cuda/tuning/explorer.hpp"

#include <algorithm>
#include <map>
#include <numbers>
#include <numeric>

namespace besra::cuda::conv {
namespace {

constexpr int kMostOfFamily = 1000;

// The variance of the logarithm of an estimate's error, by what shares it.
constexpr double kOfProblem = 0.004;
constexpr double kOfFamily = 0.004;
constexpr double kOfNeighbours = 0.012;
constexpr double kOfCandidate = 0.0002;
/// Those are worth this many timings. A problem that memory bounds soon shows far less variance.
constexpr double kPriorTimings = 4;
/// How fast the correlation falls with each parameter that is doubled.
constexpr double kDecay = 0.16;

/// E[max(0, x)] for a normal x.
double expected_excess(double mean, double variance) {
  const double width = std::sqrt(2 * variance);
  const double z = mean / width;
  return 0.5 * (mean * std::erfc(-z) + width * std::numbers::inv_sqrtpi * std::exp(-z * z));
}

double dot(const std::vector<double>& shorter, const std::vector<double>& longer) {
  return std::inner_product(shorter.begin(), shorter.end(), longer.begin(), 0.0);
}

}  // namespace

Explorer::Explorer(std::vector<Candidate> candidates, const DeviceInfo& device) {
  std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
  std::map<ConvTactic::Family, int> taken;
  for (Candidate& candidate : candidates) {
    if (++taken[candidate.tactic.family] > kMostOfFamily) continue;
    Point& point = points_.emplace_back(Point{
        std::move(candidate.tactic), std::log(candidate.cycles / cycles_per_microsecond(device))});
    for (const int parameter : point.tactic.parameters) {
      point.features.push_back(parameter == 0 ? -1 : std::log2(parameter));
    }
    point.variance = covariance(point, point);
  }
  if (points_.empty()) return;
  next_ = 0;
  best_ = points_.front().estimate;
  expected_gain_ = 1;
}

double Explorer::covariance(const Point& a, const Point& b) {
  if (a.tactic.family != b.tactic.family) return kOfProblem;
  double distance = 0;
  for (std::size_t index = 0; index < a.features.size(); ++index) {
    distance += std::abs(a.features[index] - b.features[index]);
  }
  return kOfProblem + kOfFamily + kOfNeighbours * std::exp(-kDecay * distance) +
         (&a == &b ? kOfCandidate : 0);
}

int Explorer::start_next() {
  Point& chosen = points_.at(next_);
  chosen.is_tried = true;
  const std::vector<double> known = chosen.factors;
  const double deviation = std::sqrt(chosen.variance);
  for (Point& point : points_) {
    const double factor = (covariance(point, chosen) - dot(known, point.factors)) / deviation;
    point.factors.push_back(factor);
    point.variance -= factor * factor;
  }
  attempts_.push_back({next_});
  choose_next();
  return attempts() - 1;
}

void Explorer::finish(int attempt, std::optional<double> microseconds) {
  attempts_[attempt].is_finished = true;
  if (microseconds) attempts_[attempt].time = std::log(*microseconds);
  choose_next();
}

void Explorer::choose_next() {
  // An attempt without a time is taken to turn out as expected.
  std::vector<double> surprises;
  std::optional<double> best;
  for (const Attempt& attempt : attempts_) {
    const Point& point = points_[attempt.point];
    const double expected = point.estimate + dot(surprises, point.factors);
    const double time = attempt.time.value_or(expected);
    surprises.push_back((time - expected) / point.factors[surprises.size()]);
    if (attempt.time || !attempt.is_finished) best = std::min(time, best.value_or(time));
  }
  best_ = best.value_or(points_.front().estimate + 1);
  const auto timings =
      std::ranges::count_if(attempts_, [](const Attempt& one) { return one.time.has_value(); });
  const double spread = (kPriorTimings + dot(surprises, surprises)) / (kPriorTimings + timings);
  next_ = -1;
  expected_gain_ = 0;
  for (int index = 0; index < std::ssize(points_); ++index) {
    const Point& point = points_[index];
    if (point.is_tried) continue;
    const double gain = expected_excess(best_ - point.estimate - dot(surprises, point.factors),
                                        spread * point.variance);
    if (next_ >= 0 && gain <= expected_gain_) continue;
    next_ = index;
    expected_gain_ = gain;
  }
}

}  // namespace besra::cuda::conv
