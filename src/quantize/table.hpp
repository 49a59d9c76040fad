#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "besra/calibration.hpp"

namespace besra::quantize {

/// What calibration found. Values and layers go by the network's names for their outputs.
struct Table {
  /// A real number is its integer times a scale: one for the value, or one for each channel.
  std::map<std::string, std::vector<float>> scales;
  std::set<std::string> float_layers;
  /// For each channel: by how much rounding raises its numbers on average. Biases make up for it.
  std::map<std::string, std::vector<float>> drifts;
  /// The integer that stands for 0, where that is not 0.
  std::map<std::string, int> zeros;

  int zero_of(const std::string& name) const;
  /// Only Besra's tables have scales for channels, and say which layers stay in float.
  bool is_own() const;
};

/// TensorRT's calibration cache. What that cannot say goes under names that no value has:
/// "NAME#3" for a channel, "NAME#drift3" for its drift, "NAME#zero" for a zero point, and
/// "NAME#float" for a layer.
std::string format_table(const Table& table, CalibrationMethod method);
/// Errors name the line.
Table parse_table(std::string_view text);

}  // namespace besra::quantize
