#pragma once

#include <random>

#include "backends/registry/registry.hpp"
#include "cuda/comparisons.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::test {

/// A detector on the GPU whose outputs are constants, which the host can decode too.
class Decoders : public GpuTest {
 protected:
  /// `channels` values for each of `count` cells.
  Field field(int count, int channels, float low, float high, Field::Squash squash = Field::kAsIs) {
    return field_of(random_tensor({count, channels}, outputs_.size(), low, high), squash);
  }

  /// Distinct values, so far apart that no rounding changes their order.
  Field scores(int count, int channels, float low, float high,
               Field::Squash squash = Field::kAsIs) {
    const Tensor tensor(DType::kF32, {count, channels});
    const std::span<float> values = tensor.values<float>();
    const float shift = static_cast<float>(outputs_.size()) / 16;
    for (int i = 0; i < tensor.size(); ++i)
      values[i] = low + (high - low) * (i + shift) / tensor.size();
    std::ranges::shuffle(values, std::minstd_rand(outputs_.size() + 1));
    return field_of(tensor, squash);
  }

  Field field_of(const Tensor& tensor, Field::Squash squash = Field::kAsIs) {
    tensors_.push_back(tensor);
    outputs_.push_back(tensor.values<float>().data());
    return {.output = static_cast<int>(outputs_.size()) - 1,
            .cell_stride = static_cast<int>(tensor.shape()[1]),
            .squash = squash};
  }

  /// A list of boxes as centres and sizes, with its scores as they are.
  Level list(int count, int classes) {
    Level level{
        .columns = count, .classes = scores(count, classes, 0, 1), .class_channels = classes};
    const Tensor boxes = random_tensor({count, 4}, count, 0, 640);
    for (int i = 0; i < boxes.size(); ++i) {
      if (i % 4 >= 2) boxes.values<float>()[i] = 10 + boxes.values<float>()[i] / 8;
    }
    level.boxes = field_of(boxes);
    level.box_coding.form = BoxCoding::kCenterSize;
    decoding().classes = classes;
    return level;
  }

  DetectionGraph& source() { return source_; }
  Decoding& decoding() { return source_.decoding; }
  /// It is compiled when it is first asked for.
  Pipeline& pipeline() {
    if (!pipeline_) compile();
    return *pipeline_;
  }
  Backend& backend() { return *backend_; }

  Detections decode_on_host(const Placement& placement, const Selection& selection) const {
    return decode(source_.decoding, outputs_, placement, selection);
  }

  /// For a batch of images of different sizes. Returns the last one's.
  Detections expect_as_on_the_host(const Selection& selection, int images = 2) {
    std::vector<Image> pictures;
    std::vector<PlacedImage> views;
    views.reserve(images);
    for (int i = 0; i < images; ++i) {
      views.push_back(place(source_.preprocess, Frame{pictures.emplace_back(640 - 50 * i, 640)}));
    }
    std::vector<Detections> results(images);
    StageTimes times;
    pipeline().detect(views, selection, results, times);
    for (int i = 0; i < images; ++i) {
      const Placement& placement = views[i].placement;
      expect_same(results[i], decode_on_host(placement, selection), 0.01F, 1e-6F);
    }
    return results.back();
  }

  void set_space(Decoding::Space space) { decoding().space = space; }

 private:
  void compile() {
    Graph& graph = source_.graph;
    graph.add_input("image", {DType::kF32, {1, 32, 32, 3}});
    std::vector<ValueId> ids;
    ids.reserve(tensors_.size());
    for (const Tensor& tensor : tensors_) ids.push_back(graph.add_constant(tensor));
    graph.set_outputs(ids);
    backend_ = make_backend({.device = "cuda"});
    pipeline_ = backend_->compile(source_);
  }

  DetectionGraph source_{.input_roles = {InputRole::kImageChannelsLast},
                         .preprocess = {.size = {32, 32}},
                         .input_size = {32, 32},
                         .decoding = {.space = Decoding::Space::kSourcePixels}};
  std::vector<Tensor> tensors_;
  std::vector<const float*> outputs_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace besra::test
