#include "formats/transformers/transformers.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "formats/file_kind.hpp"
#include "formats/transformers/detr.hpp"
#include "formats/transformers/image_processor.hpp"
#include "formats/transformers/safetensors.hpp"
#include "resolve/explain.hpp"

namespace besra {
namespace {

constexpr const char* kExportHint =
    "export it to ONNX, as with `optimum-cli export onnx --model NAME FOLDER`";

std::string model_type(const fs::path& config) {
  const Json document = Json::read(config);
  return with_context(config.string(),
                      [&] { return lowercase(trim(document["model_type"].text_or(""))); });
}

/// Transformers leaves out its default, which is two nameless classes.
std::vector<std::string> read_labels(const Json& config) {
  const Json names = config["id2label"];
  if (!names) return {"LABEL_0", "LABEL_1"};
  std::vector<std::string> labels(names.keys().size());
  for (std::size_t id = 0; id < labels.size(); ++id) {
    labels[id] = names[std::to_string(id)].text_or(std::to_string(id));
  }
  return labels;
}

void apply_preprocessor(Model& model, const fs::path& file, std::string_view type) {
  const Json config = Json::read(file);
  model.preprocess =
      with_context(file.string(), [&] { return read_image_processor(config, type); });
  record_preprocess(model, {Evidence::kStated, fmt::format("from {}", kPreprocessorName)});
}

}  // namespace

std::string choose_model_file(const std::vector<std::string>& files,
                              const std::function<fs::path(const std::string&)>& locate) {
  const auto has = [&](std::string_view name) { return std::ranges::count(files, name) > 0; };
  const bool native = has(kConfigName) && has(kSafetensorsName);
  const std::string type = native ? model_type(locate(kConfigName)) : "";
  if (type == "detr") return kSafetensorsName;
  for (const char* usual : {"onnx/model.onnx", "model.onnx"}) {
    if (has(usual)) return usual;
  }
  std::vector<std::string> exported = files;
  std::erase_if(exported, [](const auto& file) { return !lowercase(file).ends_with(".onnx"); });
  require(exported.size() < 2, ErrorCode::kInvalidArgument,
          "holds several ONNX files, so add a slash and one of: {}",
          fmt::to_string(fmt::join(exported, ", ")));
  if (!exported.empty()) return exported[0];
  require(!native, ErrorCode::kUnsupported,
          "is a '{}' model, and only DETR is read from safetensors; {}", printable(type),
          kExportHint);
  fail(ErrorCode::kUnsupported, "holds neither an ONNX file nor a DETR's {} and {}", kConfigName,
       kSafetensorsName);
}

fs::path choose_model_file(const fs::path& folder) {
  return with_context(folder.string(), [&] {
    std::vector<std::string> files;
    for (const fs::path within : {"", "onnx"}) {
      if (!fs::is_directory(folder / within)) continue;
      for (const auto& entry : fs::directory_iterator(folder / within)) {
        files.push_back(within / entry.path().filename());
      }
    }
    std::ranges::sort(files);
    return folder / choose_model_file(files, [&](const auto& file) { return folder / file; });
  });
}

Model read_transformers(const fs::path& weights, const Bytes& bytes) {
  const fs::path config_file = weights.parent_path() / kConfigName;
  require(fs::exists(config_file) && model_type(config_file) == "detr", ErrorCode::kUnsupported,
          "{}: holds only weights, and no DETR's {} lies beside it; {}", weights.string(),
          kConfigName, kExportHint);
  std::map<std::string, Tensor> tensors = with_context(weights.string(), [&] {
    refuse_placeholder(bytes);
    return read_safetensors(bytes);
  });
  require(!tensors.contains("detr.class_labels_classifier.weight"), ErrorCode::kUnsupported,
          "{}: is a panoptic DETR, which is not supported", weights.string());
  const auto stored = [&](const std::string& name, const Shape& shape) {
    const auto found = tensors.find(name);
    require(found != tensors.end(), "calls for {}, which {} lacks", name, weights.string());
    require(found->second.shape() == shape, "makes {} {}, but {} has it as {}", name, shape,
            weights.string(), found->second.shape());
    return tensors.extract(found).mapped().to(DType::kF32);
  };

  Model model{.format = "Transformers DETR", .input_roles = {InputRole::kImage}};
  if (const fs::path file = weights.parent_path() / kPreprocessorName; fs::exists(file)) {
    apply_preprocessor(model, file, "detr");
  } else {
    model.preprocess = read_image_processor(Json::parse("{}"));
    record_preprocess(
        model, {Evidence::kAssumed, fmt::format("DETR's, for want of {}", kPreprocessorName)});
  }
  const bool pads =
      model.preprocess->pads_to_size || model.preprocess->resize != ResizeMode::kStretch;
  if (pads) model.input_roles.push_back(InputRole::kPixelMask);
  const Json config = Json::read(config_file);
  with_context(config_file.string(), [&] {
    model.labels = read_labels(config);
    model.head.family = "detr";
    model.head.classes = static_cast<int>(model.labels.size());
    model.network = make_detr(config, model.head.classes, stored, pads);
    for (const auto& entry : tensors) {
      require(!entry.first.starts_with("model.") || entry.first.ends_with("num_batches_tracked"),
              "has no place for {}, which {} holds", printable(entry.first), weights.string());
    }
  });
  return model;
}

void apply_transformers_files(Model& model, const fs::path& onnx_file) {
  fs::path folder = onnx_file.parent_path();
  if (folder.filename() == "onnx" && !fs::exists(folder / kPreprocessorName)) {
    folder = folder.parent_path();
  }
  const auto takes_pixels = [](const TensorInfo& input) { return input.name == "pixel_values"; };
  if (!fs::exists(folder / kPreprocessorName)) return;
  if (std::ranges::none_of(model.network.inputs, takes_pixels)) return;  // Another model's files.
  const fs::path config_file = folder / kConfigName;
  const std::string type = fs::exists(config_file) ? model_type(config_file) : "";
  apply_preprocessor(model, folder / kPreprocessorName, type);

  if (!fs::exists(config_file)) return;
  const Json config = Json::read(config_file);
  with_context(config_file.string(), [&] {
    if (config["id2label"]) model.labels = read_labels(config);
  });
  // Their outputs look like RT-DETR's, but are a softmax whose last class is "no object".
  if (type == "detr" || type == "yolos" || type == "table-transformer") model.head.family = "detr";
}

}  // namespace besra
