#pragma once

// Small models with a family's outputs, in which one lit pixel of the input makes one detection.

#include "detect/detection_graph.hpp"
#include "network/builder.hpp"
#include "support/tensors.hpp"

namespace besra::test {

using Values = std::vector<float>;
using Ints = std::vector<int64_t>;

constexpr float kOff = -20;  ///< The logit of a score of 0.

float logit(float probability);
/// `count` times `rest`, but for the entries given.
Values sparse(int count, float rest, const std::map<int, float>& entries = {});
/// Logits over `bins` distances for each of `sides`, which are certain of that distance.
Values certain_distances(int bins, const std::array<int, 4>& sides);

class MadeModel : public NetworkBuilder {
 public:
  explicit MadeModel(Size size, const std::string& input_name = "images");

  const std::string& image() const { return image_; }
  /// [1, C, H / stride, W / stride] from a convolution: `lit` in the lit cell, `rest` elsewhere.
  std::string map(int stride, const Values& lit, float rest = 0);
  /// Such a map after a sigmoid; the others are 0.
  std::string scores(int stride, const Values& logits);
  /// A map as [1, cells x anchors, columns].
  std::string rows(const std::string& map, int columns);
  std::string concat(std::vector<std::string> parts, int64_t axis);
  /// The values and their indices, along the last axis.
  std::array<std::string, 2> top_k(const std::string& values, int64_t k);
  /// The boxes [K, 4], scores [K] and classes [K] that NonMaxSuppression keeps of boxes [1, N, 4]
  /// with scores [1, N, C].
  std::vector<std::string> suppress(const std::string& boxes, const std::string& scores, float iou);
  /// Corners [1, N, 4] for strides 8 to 32, each side `distances` strides from a point `offset`
  /// cells into its cell. With more bins than one, they come from distributions.
  std::string decoded_boxes(const std::array<int, 4>& distances, int bins, float offset);
  /// Scores [1, N, 3] for those strides: class 2 has 0.9 at stride 16.
  std::string class_scores();
  /// Puts an activation, such as "HardSigmoid" or "Silu", before
  /// the maps that follow, without changing them.
  void mark(const std::string& activation);

  /// The model as an importer would give it.
  Model with_outputs(const std::vector<std::string>& outputs);

 private:
  Size size_;
  std::string image_;
};

/// Completes the model, and runs it on an input that is 0 but for the pixel at `x`, `y`.
/// It also expects the CPU back end to find nothing in a black picture.
Detections detect_at(Model& model, int x, int y, const Options& options = {}, Size source = {});

/// Matches a result with just this detection.
testing::Matcher<Detections> is_only(int class_id, float score, const Box& box);

}  // namespace besra::test
