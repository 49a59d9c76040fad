#pragma once

#include <optional>

#include "backends/cuda/conv/tuning/costs.hpp"

namespace besra::cuda::conv {

/// Decides which of a problem's thousands of candidates to try next. It is Bayesian
/// optimisation: the estimates of similar candidates err alike, so it models that error as a
/// Gaussian process, and picks the candidate with the greatest expected improvement.
class Explorer {
 public:
  Explorer(std::vector<Candidate> candidates, const DeviceInfo& device);

  bool has_more() const { return next_ >= 0; }
  /// The share of the best time so far that the next candidate is expected to save.
  double expected_gain() const { return expected_gain_; }
  /// The best time so far in microseconds, measured or expected.
  double best_time() const { return std::exp(best_); }
  int attempts() const { return static_cast<int>(attempts_.size()); }

  /// Returns the number of the attempt. More may be started before this one is finished.
  int start_next();
  const ConvTactic& tactic(int attempt) const { return points_[attempts_[attempt].point].tactic; }
  /// No time means that the candidate is of no use.
  void finish(int attempt, std::optional<double> microseconds);

 private:
  struct Point {
    ConvTactic tactic;
    double estimate;  ///< Like all times here, the logarithm of microseconds.
    std::vector<double> features;
    std::vector<double> factors;  ///< Its row of the Cholesky factor: one for each attempt.
    double variance;
    bool is_tried = false;
  };
  struct Attempt {
    int point;
    std::optional<double> time;
    bool is_finished = false;
  };

  static double covariance(const Point& a, const Point& b);
  void choose_next();

  std::vector<Point> points_;
  std::vector<Attempt> attempts_;
  int next_ = -1;
  double best_ = 0;
  double expected_gain_ = 0;
};

}  // namespace besra::cuda::conv
