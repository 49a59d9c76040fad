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

/// Runs graphs on pictures, through a model's own pre-processing.
class SampleRunner {
 public:
  using MakeGraph = std::function<DetectionGraph(Size input_size)>;
  using Visit =
      std::function<void(const DetectionGraph&, std::span<const Tensor> outputs, const Placement&)>;

  SampleRunner(const Preprocess& preprocess, const InputOptions& fixed, const ImageOptions& reading,
               Backend& backend, ThreadPool& pool)
      : preprocess_(preprocess), fixed_(fixed), reading_(reading), backend_(backend), pool_(pool) {
    preprocess_.pad_stride = 0;  // One size for all pictures, and so one plan.
  }

  void run(const std::vector<fs::path>& paths, const MakeGraph& make, const Visit& visit) const;
  std::vector<ImageDetections> detect(const std::vector<fs::path>& paths, const Model& model) const;

 private:
  Preprocess preprocess_;
  InputOptions fixed_;
  ImageOptions reading_;
  Backend& backend_;
  ThreadPool& pool_;
};

}  // namespace besra::quantize
