#include "plan/host_pipeline.hpp"

namespace besra {
namespace {

class HostPipeline : public Pipeline {
 public:
  HostPipeline(const DetectionGraph& source, std::unique_ptr<Program> program, ThreadPool& pool)
      : roles_(source.input_roles),
        preprocess_(source.preprocess),
        decoding_(source.decoding),
        program_(std::move(program)),
        pool_(pool),
        inputs_(allocate(source.graph.types(source.graph.inputs()))),
        outputs_(allocate(source.graph.types(source.graph.outputs()))) {
    for (const Tensor& output : outputs_) output_data_.push_back(output.values<float>().data());
  }

  void detect(std::span<const ImageView> images, const Selection& selection,
              std::span<Detections> results) override {
    for (std::size_t i = 0; i < images.size(); ++i) {
      require(!images[i].on_device, ErrorCode::kInvalidArgument,
              "the image is on a GPU, but the detector runs on the CPU");
      const Placement placement = place(preprocess_, {images[i].width, images[i].height});
      fill_inputs(images[i], placement);
      program_->run(inputs_, outputs_);
      results[i] = decode(decoding_, output_data_, placement, selection);
    }
  }

 private:
  void fill_inputs(const ImageView& image, const Placement& placement) {
    for (std::size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i] == InputRole::kImage || roles_[i] == InputRole::kImageChannelsLast) {
        preprocess_image(image, preprocess_, placement, inputs_[i].values<float>().data(), pool_);
      } else {
        inputs_[i] = side_input(roles_[i], type_of(inputs_[i]), placement);
      }
    }
  }

  std::vector<InputRole> roles_;
  Preprocess preprocess_;
  Decoding decoding_;
  std::unique_ptr<Program> program_;
  ThreadPool& pool_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<const float*> output_data_;
};

}  // namespace

std::unique_ptr<Pipeline> make_host_pipeline(const DetectionGraph& graph,
                                             std::unique_ptr<Program> program, ThreadPool& pool) {
  return std::make_unique<HostPipeline>(graph, std::move(program), pool);
}

}  // namespace besra
