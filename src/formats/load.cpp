#include "formats/load.hpp"

#include "core/error.hpp"
#include "formats/darknet/darknet.hpp"
#include "formats/hub/hub.hpp"
#include "formats/label_files.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/paddle/infer_config.hpp"
#include "formats/transformers/transformers.hpp"

namespace besra {
namespace {

Model import_onnx(const ModelFiles& files) {
  require(!files.has_weights(), ErrorCode::kInvalidArgument,
          "an ONNX model has its own weights, so --weights does not apply");
  Model model = read_onnx(files.model().bytes, files.folder(),
                          [&](const fs::path& path) { return files.open(path); });
  if (files.folder().empty()) return model;
  apply_transformers_files(model, files.place());
  apply_infer_config(model, files.folder());
  return model;
}

Model import_darknet(const ModelFile& cfg, const ModelFile& weights, const Options& options) {
  return read_darknet({cfg.bytes, weights.bytes, cfg.name, weights.name}, options.preprocess.size);
}

Model import_by_kind(const ModelFiles& files, const Options& options) {
  const ModelFile& file = files.model();
  switch (files.kind()) {
    case FileKind::kOnnx:
      return with_context(file.name, [&] { return import_onnx(files); });
    case FileKind::kSafetensors:
      require(!files.folder().empty(), ErrorCode::kInvalidArgument,
              "{}: needs the folder of its {}", file.name, kConfigName);
      return read_transformers(files.place(), file.bytes);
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
    default:
      fail(ErrorCode::kUnsupported,
           "{}: is not a model that Besra reads: ONNX, a Darknet cfg, an engine, or a Besra or "
           "DeepStream config file",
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
  if (options.labels.empty() && model.labels.empty() && !files.folder().empty())
    model.label_files = find_label_files(files.place());
  return model;
}

}  // namespace besra
