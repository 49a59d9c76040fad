#pragma once

// Small Darknet models, written to files and run as a user would run them.

#include "besra/besra.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {

using Floats = std::vector<float>;

/// A .weights file of version 0.2.5.
std::string weights_file(const Floats& values);
/// A .wts file with each list as one tensor.
std::string wts_file(const std::vector<Floats>& tensors);
/// The [net] section of a cfg that Darknet trained.
std::string net(int width, int height, int channels = 3);

/// "label score x1 y1 x2 y2" for each detection, rounded.
std::vector<std::string> summary(const Detections& found);

class ModelFiles : public testing::Test {
 protected:
  ModelFiles();
  ~ModelFiles() override;

  /// Returns the cfg's path.
  fs::path write(const std::string& cfg, const Floats& weights = {}) const;
  /// The first output for one input of `shape`, which is channels, height and width. The tuned path
  /// must agree with the reference.
  Floats run_file(const fs::path& cfg, const Shape& shape, const Floats& input) const;
  Floats run(const std::string& layers, const Shape& shape, const Floats& input,
             const Floats& weights = {}) const;

  TempFolder folder_;
  std::vector<std::string> warnings_;
};

inline auto is_near(const Floats& expected) {
  return testing::Pointwise(testing::FloatNear(1e-4F), expected);
}

}  // namespace besra::test
