#pragma once

#include <array>

#include "besra/detection.hpp"

namespace besra::track {

/// A Kalman filter for a box whose centre, aspect and height each change at a steady rate.
class MovingBox {
 public:
  explicit MovingBox(const Box& box);

  void predict(double seconds);
  void observe(const Box& box);
  /// For an unseen object, which would otherwise swell or shrink away.
  void stop_growing();
  Box box() const;

 private:
  /// The four do not affect each other, so each has a 2x2 covariance.
  struct Quantity {
    double value = 0;
    double rate = 0;
    double value_variance = 0;
    double covariance = 0;
    double rate_variance = 0;
  };
  std::array<Quantity, 4> quantities_;
};

}  // namespace besra::track
