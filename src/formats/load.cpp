#include "formats/load.hpp"

#include "core/error.hpp"
#include "formats/darknet/darknet.hpp"
#include "formats/file_kind.hpp"
#include "formats/hub/hub.hpp"
#include "formats/label_files.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/paddle/infer_config.hpp"
#include "formats/transformers/transformers.hpp"

namespace besra {
namespace {

Model import_file(const fs::path& path, const Options& options) {
  const Bytes bytes = map_file(path);
  const std::string name = path.string();
  switch (with_context(name, [&] { return identify(bytes); })) {
    case FileKind::kOnnx:
      require(options.weights.empty(), ErrorCode::kInvalidArgument,
              "{}: an ONNX model has its own weights, so --weights does not apply", name);
      return with_context(name, [&] {
        Model model = read_onnx(bytes, path.has_parent_path() ? path.parent_path() : ".");
        apply_transformers_files(model, path);
        apply_infer_config(model, path.parent_path());
        return model;
      });
    case FileKind::kSafetensors:
      return read_transformers(path);
    case FileKind::kDarknetCfg:
      return read_darknet(find_darknet_files(path, options.weights), options.preprocess.size);
    case FileKind::kDarknetWeights:
    case FileKind::kWts:
      require(options.weights.empty(), ErrorCode::kInvalidArgument,
              "{}: holds weights; with --weights, name the cfg as the model", name);
      return read_darknet(find_darknet_files({}, path), options.preprocess.size);
    default:
      fail(ErrorCode::kUnsupported,
           "{}: is not a model that Besra reads: ONNX, a Darknet cfg, or a Besra or DeepStream "
           "config file",
           name);
  }
}

fs::path model_file(const fs::path& source) {
  if (is_hub_source(source)) return fetch_from_hub(source);
  std::error_code ignored;  // Opening it will say what is wrong.
  return fs::is_directory(source, ignored) ? choose_model_file(source) : source;
}

}  // namespace

Model load_model(const fs::path& source, const Options& options) {
  const fs::path path = model_file(source);
  Model model = import_file(path, options);
  if (!options.labels.empty()) {
    model.label_files = {read_label_file(options.labels)};
  } else if (model.labels.empty()) {
    model.label_files = find_label_files(path);
  }
  return model;
}

}  // namespace besra
