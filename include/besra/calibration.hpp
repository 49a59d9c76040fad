#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace besra {

/// Where the range of a quantised value ends.
enum class CalibrationMethod {
  kPercentile,  ///< Where all but one number in a million fit.
  kMinMax,      ///< At the largest number seen.
  kEntropy,     ///< Where the least information is lost.
};

/// How a build with Precision::kInt8 quantises a model. It needs images or a table that exists.
struct Calibration {
  /// Pictures like those that the model will see: files, folders, or .txt lists of files.
  std::vector<std::filesystem::path> images{};
  /// In TensorRT's cache format. It is read if it exists, and otherwise written. One that is not of
  /// this model and method is never used: see docs/int8.md.
  std::filesystem::path table{};
  std::optional<CalibrationMethod> method{};  ///< Unset for the table's, or else kPercentile.
};

}  // namespace besra
