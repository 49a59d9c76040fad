#include "formats/load.hpp"

#include "core/error.hpp"
#include "formats/caffe/caffe.hpp"
#include "formats/darknet/darknet.hpp"
#include "formats/hub/hub.hpp"
#include "formats/kaldi/kaldi.hpp"
#include "formats/label_files.hpp"
#include "formats/onnx/description.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/paddle/infer_config.hpp"
#include "formats/paddle/paddle.hpp"
#include "formats/rf_detr/metadata.hpp"
#include "formats/tensorflow/tensorflow.hpp"
#include "formats/tflite/tflite.hpp"
#include "formats/transformers/transformers.hpp"

namespace besra {
namespace {

void refuse_weights(const ModelFiles& files, std::string_view kind) {
  require(!files.has_weights(), ErrorCode::kInvalidArgument,
          "{} model has its own weights, so --weights does not apply", kind);
}

Model import_onnx(const ModelFiles& files, const Options& options) {
  Model model = read_onnx(files.model().bytes, files.folder(),
                          [&](const fs::path& path) { return files.open(path); });
  refuse_weights(files, "an ONNX");  // Only now is it known to be one.
  if (adopt_description(model) || apply_rf_detr_metadata(model) || files.folder().empty())
    return model;
  apply_transformers_files(model, files.place());
  apply_infer_config(model, files.folder(), options.preprocess.interpolation);
  return model;
}

Model import_paddle(const ModelFiles& files, const Options& options) {
  Model model = read_paddle_model(files.model(), files.partner({".pdiparams"}));
  if (!files.folder().empty())
    apply_infer_config(model, files.folder(), options.preprocess.interpolation);
  return model;
}

Model import_darknet(const ModelFile& cfg, const ModelFile& weights, const Options& options) {
  return read_darknet({cfg.bytes, weights.bytes, cfg.name, weights.name}, options.preprocess.size);
}

Model import_by_kind(const ModelFiles& files, const Options& options) {
  const ModelFile& file = files.model();
  switch (files.kind()) {
    case FileKind::kOnnx:
      return with_context(file.name, [&] { return import_onnx(files, options); });
    case FileKind::kSafetensors:
      require(!files.folder().empty(), ErrorCode::kInvalidArgument,
              "{}: needs the folder of its {}", file.name, kConfigName);
      return read_transformers(files.place(), file.bytes,
                               [&](const fs::path& path) { return files.open(path); });
    case FileKind::kDarknetCfg:
      return import_darknet(file, files.partner({".weights", ".wts"}), options);
    case FileKind::kDarknetWeights:
    case FileKind::kWts:
      require(!files.has_weights(), ErrorCode::kInvalidArgument,
              "{}: holds weights; with --weights, name the cfg as the model", file.name);
      return import_darknet(
          files.partner({".cfg"},
                        "Weights need their cfg: name that as the model, and these with --weights"),
          file, options);
    case FileKind::kCaffeText:
      return read_caffe(file, files.named_partner({".caffemodel"}));
    case FileKind::kCaffeWeights:
      return read_caffe(
          files.named_partner({".prototxt"}, "Name the prototxt, and this file with --weights"),
          file);
    case FileKind::kTensorFlowGraph:
    case FileKind::kTensorFlowText:
      return read_tensorflow(files);
    case FileKind::kTfLite:
      refuse_weights(files, "a TFLite");
      return with_context(file.name, [&] { return read_tflite(file.bytes); });
    case FileKind::kPaddle:
      return import_paddle(files, options);
    case FileKind::kKaldi:
      refuse_weights(files, "a Kaldi");
      return with_context(file.name, [&] { return read_kaldi(file.bytes); });
    default:
      fail(ErrorCode::kUnsupported,
           "{}: is not a model that Besra reads: ONNX, Darknet, Caffe, TensorFlow, TFLite, Paddle, "
           "Kaldi, an engine, or a Besra or DeepStream config file",
           file.name);
  }
}

}  // namespace

ModelFiles find_model(const ModelSource& source, const Options& options) {
  const fs::path& path = ModelFiles::path_of(source);
  if (is_hub_source(path)) return {fetch_from_hub(path), options};
  std::error_code ignored;  // Opening it will say what is wrong.
  return {fs::is_directory(path, ignored) ? choose_model_file(path) : source, options};
}

Model import_model(const ModelFiles& files, const Options& options) {
  Model model = import_by_kind(files, options);
  if (options.labels.empty() && model.labels.empty() && model.label_files.empty() &&
      !files.folder().empty())
    model.label_files = find_label_files(files.place());
  return model;
}

}  // namespace besra
