#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace besra::serve {

/// Counts the requests that run a model, for Prometheus.
class Metrics {
 public:
  /// `model` must be a served one, so that no client can add a series.
  void add(const std::string& model, std::string_view route, int status, double seconds);
  /// In the text exposition format.
  std::string text(const std::map<std::string, bool>& ready, int in_flight) const;

 private:
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                      0.25,  0.5,    1.0,   2.5,  5.0,   10.0};
  struct Series {
    std::map<int, std::int64_t> by_status;
    std::array<std::int64_t, kBounds.size()> within{};
    double seconds = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Series> series_;  ///< By their labels.
};

}  // namespace besra::serve
