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

  /// Only Besra's tables have scales for channels, and say which layers stay in float.
  bool is_own() const;
};

/// TensorRT's calibration cache. What that cannot say goes under names that no value has:
/// "NAME#3" for a channel, and "NAME#float" for a layer.
std::string format_table(const Table& table, CalibrationMethod method);
/// Errors name the line.
Table parse_table(std::string_view text);

}  // namespace besra::quantize
