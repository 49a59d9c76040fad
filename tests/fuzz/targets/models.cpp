#include "fuzz/targets/models.hpp"

#include <cstring>

#include "formats/darknet/darknet.hpp"
#include "formats/engine/container.hpp"
#include "formats/model_files.hpp"
#include "formats/transformers/image_processor.hpp"
#include "formats/transformers/models/architectures.hpp"
#include "heads/heads.hpp"
#include "resolve/resolve.hpp"
#include "runtime/image_runner.hpp"
#include "runtime/network_runner.hpp"

namespace besra::fuzz {
namespace {

/// Anything larger is valid, but would take the time of a thousand other inputs.
constexpr int64_t kMostElements = 1 << 19;
constexpr double kMostFlops = 2e7;
constexpr Size kPicture{64, 32};

bool is_small(const Graph& graph) {
  int64_t elements = 0;
  for (const Value& value : graph.values()) elements += value.type.size();
  return elements <= kMostElements && count_flops(graph) <= kMostFlops;
}

Tensor varied(DType dtype, const Shape& shape) {
  require(element_count(shape) <= kMostElements, ErrorCode::kLimitExceeded, "too large to try");
  const Tensor tensor(DType::kF32, shape);
  int next = 0;
  for (float& value : tensor.values<float>()) value = static_cast<float>(next++ * 5 % 11 - 3) / 4;
  return is_float(dtype) ? tensor : tensor.to(dtype);
}

void run_network(const OpenedModel& opened) {
  const Network& network = opened.model.network;
  const auto shapes = declared_shapes(network, kPicture);
  if (!shapes || !is_small(lower(network, *shapes).graph)) return;
  std::vector<Tensor> inputs;
  inputs.reserve(shapes->size());
  for (std::size_t i = 0; i < shapes->size(); ++i)
    inputs.push_back(varied(network.inputs[i].dtype, (*shapes)[i]));
  std::vector<Tensor> outputs;
  NetworkRunner(opened).run(inputs, outputs);
}

void run_detector(const OpenedModel& opened) {
  const auto [model, head_problem] = resolve_if_detector(opened.model, opened.config.options);
  if (!head_problem.empty()) return;
  const Size size = place(*model.preprocess, kPicture).input;
  if (!is_small(make_detection_graph(model, size).graph)) return;
  const Image picture(kPicture.width, kPicture.height);
  const ImageView view = picture;
  ImageRunner(opened).detect(std::span(&view, 1), {.score = 0.01F, .top_k = 200});
}

void exercise(const OpenedModel& opened) {
  run_detector(opened);
  run_network(opened);
}

/// Other kinds are left alone. Above all a config file, which could name a model to download.
void open(std::initializer_list<FileKind> kinds, std::span<const std::byte> model,
          std::span<const std::byte> weights = {}) {
  const ModelSource source = ModelSource::from_memory(model, weights);
  require(std::ranges::count(kinds, ModelFiles(source, {}).kind()) > 0, "is of another format");
  exercise(open_model(source, {.threads = 1}));
}

void open(std::initializer_list<FileKind> kinds, const Files& files) {
  open(kinds, bytes_of(files[0]), bytes_of(files[1]));
}

}  // namespace

void onnx_model(const Files& files) { open({FileKind::kOnnx}, files); }
void tflite_model(const Files& files) { open({FileKind::kTfLite}, files); }
void paddle_model(const Files& files) { open({FileKind::kPaddle}, files); }
void kaldi_model(const Files& files) { open({FileKind::kKaldi}, files); }

void caffe_model(const Files& files) {
  open({FileKind::kCaffeText, FileKind::kCaffeWeights}, files);
}

void tensorflow_model(const Files& files) {
  open({FileKind::kTensorFlowGraph, FileKind::kTensorFlowText}, files);
}

void darknet_model(const Files& files) {
  if (!files[1].empty()) return open({FileKind::kDarknetCfg}, files);
  constexpr int64_t kHeaderWords = 4;  // Zeros, which say version 0.0.0.
  int64_t count = 0;
  for (const auto& parameter : darknet::list_parameters(files[0]))
    count += element_count(parameter.shape);
  const Tensor weights = varied(DType::kF32, {kHeaderWords + count});
  std::ranges::fill(weights.values<float>().first(kHeaderWords), 0);
  open({FileKind::kDarknetCfg}, bytes_of(files[0]), std::as_bytes(weights.values<float>()));
}

void transformers_model(const Files& files) {
  class AnyWeights : public transformers::Weights {
   public:
    AnyWeights() : Weights({}, "the weights") {}

    Tensor get(const std::string& /*name*/, const Shape& shape) override {
      elements_ += element_count(shape);
      require(elements_ <= kMostElements, ErrorCode::kLimitExceeded, "too large to try");
      return varied(DType::kF32, shape);
    }

   private:
    int64_t elements_ = 0;
  };
  const transformers::Config config(Json::parse(files[0]));
  const auto* architecture = transformers::find_architecture(config.text("model_type", "detr"));
  require(architecture != nullptr, "an unknown model_type");
  OpenedModel opened{.config = {.options = {.threads = 1}}};
  Model& model = opened.model;
  model.input_roles = {InputRole::kImage};
  model.head.family = architecture->family;
  model.head.classes = 2;
  model.preprocess = read_image_processor(Json::parse(files[1]), architecture->model_type);
  AnyWeights weights;
  architecture->build({config, weights}, model);
  run_detector(opened);
}

void engine_file(const Files& files) {
  constexpr std::size_t kManifestField = 32;
  constexpr std::size_t kFirstBlock = 64;
  const std::span<const std::byte> file = bytes_of(files[0]);
  if (file.size() < kFirstBlock) return open({FileKind::kEngine}, file);
  std::uint64_t manifest = 0;
  std::memcpy(&manifest, &file[kManifestField], sizeof manifest);
  if (manifest < kFirstBlock || manifest > file.size()) return open({FileKind::kEngine}, file);
  engine::ContainerWriter writer;
  writer.add(file.first(manifest).subspan(kFirstBlock));
  open({FileKind::kEngine}, std::move(writer).finish(file.subspan(manifest)));
}

}  // namespace besra::fuzz
