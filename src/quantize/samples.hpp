#pragma once

#include <functional>

#include "core/file.hpp"
#include "plan/backend.hpp"
#include "quantize/movement.hpp"

namespace besra::quantize {

/// The pictures that files, folders and .txt lists name.
std::vector<fs::path> list_samples(const std::vector<fs::path>& sources, bool recursive = false);

/// At most `count` of them, evenly spread.
std::vector<fs::path> some_of(const std::vector<fs::path>& paths, std::size_t count);

/// A picture as a graph's inputs.
struct Sample {
  std::vector<Tensor> inputs;
  Placement placement;
};

/// Runs graphs on pictures, through a model's own pre-processing.
class SampleRunner {
 public:
  using MakeGraph = std::function<DetectionGraph(Size input_size)>;
  using Visit =
      std::function<void(const DetectionGraph&, std::span<const Tensor> outputs, const Sample&)>;

  SampleRunner(const Preprocess& preprocess, const InputOptions& fixed, const ImageOptions& reading,
               Backend& backend, ThreadPool& pool)
      : preprocess_(preprocess), fixed_(fixed), reading_(reading), backend_(backend), pool_(pool) {
    preprocess_.pad_stride = 0;  // One size for all pictures, and so one plan.
  }

  /// Where the input's size follows the picture, each change of size costs a new plan. This puts
  /// the pictures of one size together.
  std::vector<fs::path> sorted_by_size(const std::vector<fs::path>& paths) const;
  /// A runner that gives every picture the input size that `path` has.
  SampleRunner at_size_of(const fs::path& path) const;
  Backend& backend() const { return backend_; }

  void run(const std::vector<fs::path>& paths, const MakeGraph& make, const Visit& visit) const;
  std::vector<ImageDetections> detect(const std::vector<fs::path>& paths, const Model& model) const;

 private:
  PlacedImage placed(const Image& image, const fs::path& path) const;
  Placement placement_of(const fs::path& path) const;

  Preprocess preprocess_;
  InputOptions fixed_;
  ImageOptions reading_;
  Backend& backend_;
  ThreadPool& pool_;
};

}  // namespace besra::quantize
