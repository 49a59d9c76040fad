#pragma once

#include <filesystem>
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
  /// In TensorRT's cache format. It is read if it exists, and otherwise written.
  std::filesystem::path table{};
  CalibrationMethod method = CalibrationMethod::kPercentile;
};

}  // namespace besra
