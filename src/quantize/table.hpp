#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "besra/calibration.hpp"

namespace besra::quantize {

/// What a table was made from.
struct Tie {
  std::uint64_t weights = 0;  ///< A digest of the layers up to the last product.
  std::uint64_t pixels = 0;   ///< A digest of how pixels become the input's numbers.
  CalibrationMethod method = CalibrationMethod::kPercentile;
  std::uint64_t content = 0;  ///< A digest of the table as it was written, which shows edits.
};

/// What calibration found. Values and layers go by the network's names for their outputs.
struct Table {
  /// A real number is its integer times a scale: one for the value, or one for each channel.
  std::map<std::string, std::vector<float>> scales;
  std::set<std::string> float_layers;
  /// For each channel: by how much rounding raises its numbers on average. Biases make up for it.
  std::map<std::string, std::vector<float>> drifts;
  /// The integer that stands for 0, where that is not 0.
  std::map<std::string, int> zeros;
  /// Of each channel. Biases make up for what these give with the weights' rounding errors.
  std::map<std::string, std::vector<float>> means;

  std::optional<Tie> tie;  ///< TensorRT's tables have none, nor have early ones of Besra's.
  std::string algorithm;   ///< The end of the first line, in lower case, as it was read.

  int zero_of(const std::string& name) const;
  /// Only Besra's tables have scales for channels, and say which layers stay in float.
  bool is_own() const;
};

/// As --calibration-method spells it.
std::string_view method_name(CalibrationMethod method);

/// TensorRT's calibration cache. What that cannot say goes under names that no value has:
/// "NAME#3" for a channel, "NAME#drift3" for its drift, "NAME#mean3" for its mean, "NAME#zero" for
/// a zero point, and "NAME#float" for a layer. The tie is one name too, which starts with
/// "besra#tie".
std::string format_table(const Table& table, CalibrationMethod method);
/// Errors name the line.
Table parse_table(std::string_view text);

}  // namespace besra::quantize
