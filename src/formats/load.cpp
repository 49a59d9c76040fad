#include "formats/load.hpp"

#include "core/error.hpp"
#include "formats/file_kind.hpp"
#include "formats/label_files.hpp"
#include "formats/onnx/onnx.hpp"

namespace besra {
namespace {

Model import_file(const fs::path& path, const Options& options) {
  const Bytes bytes = map_file(path);
  return with_context(path.string(), [&] {
    switch (identify(bytes)) {
      case FileKind::kOnnx:
        require(options.weights.empty(), ErrorCode::kInvalidArgument,
                "an ONNX model has its own weights, so --weights does not apply");
        return read_onnx(bytes, path.has_parent_path() ? path.parent_path() : ".");
      default:
        fail(ErrorCode::kUnsupported, "is not a model or a config file that Besra reads");
    }
  });
}

}  // namespace

Model load_model(const fs::path& source, const Options& options) {
  Model model = import_file(source, options);
  if (!options.labels.empty()) {
    model.label_files = {read_label_file(options.labels)};
  } else if (model.labels.empty()) {
    model.label_files = find_label_files(source);
  }
  return model;
}

}  // namespace besra
