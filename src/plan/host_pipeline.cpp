#include "plan/host_pipeline.hpp"

#include "core/stopwatch.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

void feed_image(const DetectionGraph& graph, const PlacedImage& image, std::span<Tensor> inputs,
                ThreadPool& pool) {
  const Placement& placement = image.placement;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputRole role = graph.input_roles[i];
    if (role == InputRole::kImage || role == InputRole::kImageChannelsLast) {
      preprocess_image(image.view, image.preprocess, placement, inputs[i].values<float>().data(),
                       pool);
    } else if (role != InputRole::kText) {
      inputs[i] = side_input(role, type_of(inputs[i]), placement);
    }
  }
}

void feed_text(const DetectionGraph& graph, const TextValues& text, std::span<Tensor> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (graph.input_roles[i] == InputRole::kText) inputs[i] = text->at(i);
  }
}

class HostPipeline : public Pipeline {
 public:
  HostPipeline(const DetectionGraph& source, RunNetwork run, ThreadPool& pool)
      : source_(source),
        run_(std::move(run)),
        pool_(pool),
        inputs_(allocate(source.graph.types(source.graph.inputs()))),
        outputs_(allocate(source.graph.types(source.graph.outputs()))) {
    for (const Tensor& output : outputs_) output_data_.push_back(output.values<float>().data());
  }

  void detect(std::span<const PlacedImage> images, const Selection& selection,
              std::span<Detections> results, StageTimes& times) override {
    for (std::size_t i = 0; i < images.size(); ++i) {
      Stopwatch stopwatch;
      feed_image(source_, images[i], inputs_, pool_);
      feed_text(source_, text_for(source_), inputs_);
      times.preprocess += stopwatch.lap();
      run_(inputs_, outputs_, selection);
      times.network += stopwatch.lap();
      results[i] = decode(source_.decoding, output_data_, images[i].placement, selection);
      for (Detection& detection : results[i].items) set_label(detection, labels());
      times.postprocess += stopwatch.lap();
    }
  }

 private:
  const DetectionGraph& source_;
  RunNetwork run_;
  ThreadPool& pool_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<const float*> output_data_;
};

}  // namespace

void fill_inputs(const DetectionGraph& graph, const PlacedImage& image, std::span<Tensor> inputs,
                 ThreadPool& pool) {
  feed_image(graph, image, inputs, pool);
  feed_text(graph, graph.text, inputs);
}

std::unique_ptr<Pipeline> make_host_pipeline(const DetectionGraph& graph,
                                             std::unique_ptr<Program> program, ThreadPool& pool) {
  const auto run = [shared = std::shared_ptr(std::move(program))](auto inputs, auto outputs,
                                                                  const Selection&) {
    shared->run(inputs, outputs);
  };
  return make_host_pipeline(graph, run, pool);
}

std::unique_ptr<Pipeline> make_host_pipeline(const DetectionGraph& graph, RunNetwork run,
                                             ThreadPool& pool) {
  return std::make_unique<HostPipeline>(graph, std::move(run), pool);
}

}  // namespace besra
