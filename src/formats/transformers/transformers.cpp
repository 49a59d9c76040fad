#include "formats/transformers/transformers.hpp"

#include <algorithm>
#include <charconv>

#include "core/text.hpp"
#include "formats/transformers/image_processor.hpp"
#include "formats/transformers/models/architectures.hpp"
#include "formats/transformers/safetensors.hpp"
#include "resolve/explain.hpp"

namespace besra {
namespace {

using transformers::Architecture;
using transformers::find_architecture;

constexpr const char* kExportHint =
    "export it to ONNX, as with `optimum-cli export onnx --model NAME FOLDER`";

std::string model_type(const fs::path& config) {
  const Json document = Json::read(config);
  return with_context(config.string(),
                      [&] { return lowercase(trim(document["model_type"].text_or(""))); });
}

SavedVersion saved_version(const fs::path& folder) {
  const fs::path file = folder / kConfigName;
  SavedVersion version;
  if (!fs::exists(file)) return version;
  const Json document = Json::read(file);
  const std::string text =
      with_context(file.string(), [&] { return document["transformers_version"].text_or(""); });
  const char* const end = text.data() + text.size();
  const char* const dot = std::from_chars(text.data(), end, version.major).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.minor);
  return version;
}

/// Transformers leaves out its default, which is two nameless classes.
std::vector<std::string> read_labels(const Json& config) {
  const Json names = config["id2label"];
  std::vector<std::string> labels(names ? names.keys().size()
                                        : transformers::Config(config).size("num_labels", 2));
  for (std::size_t id = 0; id < labels.size(); ++id) {
    const std::string number = std::to_string(id);
    labels[id] = names ? names[number].text_or(number) : "LABEL_" + number;
  }
  return labels;
}

/// Version 5 saves an image processor within the file of a processor, which then comes first.
std::optional<fs::path> find_image_processor(const fs::path& folder) {
  if (fs::path file = folder / kProcessorName; fs::exists(file)) {
    const Json document = Json::read(file);
    if (document.is_object() && document["image_processor"]) return file;
  }
  if (fs::exists(folder / kPreprocessorName)) return folder / kPreprocessorName;
  return std::nullopt;
}

void apply_image_processor(Model& model, const fs::path& file, std::string_view type) {
  const Json document = Json::read(file);
  const SavedVersion version = saved_version(file.parent_path());
  model.preprocess = with_context(file.string(), [&] {
    const bool is_nested = file.filename() == kProcessorName;
    return read_image_processor(is_nested ? document["image_processor"] : document, type, version);
  });
  record_preprocess(model, {Evidence::kStated, fmt::format("from {}", file.filename().string())});
}

void apply_head(Model& model, const Architecture& architecture) {
  model.head.family = architecture.family;
  if (architecture.max_detections > 0) {
    model.head.stated.max_detections = architecture.max_detections;
  }
}

[[noreturn]] void refuse_model_type(std::string_view type) {
  fail(ErrorCode::kUnsupported, "is a '{}' model, and only these are read from safetensors: {}; {}",
       printable(type), transformers::list_architectures(), kExportHint);
}

}  // namespace

std::string choose_model_file(const std::vector<std::string>& files,
                              const std::function<fs::path(const std::string&)>& locate) {
  const auto has = [&](std::string_view name) { return std::ranges::count(files, name) > 0; };
  const bool native = has(kConfigName) && (has(kSafetensorsName) || has(kShardIndexName));
  const std::string type = native ? model_type(locate(kConfigName)) : "";
  if (find_architecture(type) != nullptr) {
    return has(kSafetensorsName) ? kSafetensorsName : *list_shards(locate(kShardIndexName)).begin();
  }
  for (const char* usual : {"onnx/model.onnx", "model.onnx"}) {
    if (has(usual)) return usual;
  }
  std::vector<std::string> exported = files;
  std::erase_if(exported, [](const auto& file) { return !lowercase(file).ends_with(".onnx"); });
  require(exported.size() < 2, ErrorCode::kInvalidArgument,
          "holds several ONNX files, so add a slash and one of: {}",
          fmt::to_string(fmt::join(exported, ", ")));
  if (!exported.empty()) return exported[0];
  if (native) refuse_model_type(type);
  require(!has("pytorch_model.bin"), ErrorCode::kUnsupported,
          "holds its weights only in pytorch_model.bin, a pickle, which is never read: load it in "
          "Transformers, and save it again with save_pretrained()");
  fail(ErrorCode::kUnsupported, "holds neither an ONNX file nor a {} with its {}", kSafetensorsName,
       kConfigName);
}

std::vector<std::string> files_within(const fs::path& folder) {
  std::vector<std::string> files;
  for (const fs::path within : {"", "onnx"}) {
    if (!fs::is_directory(folder / within)) continue;
    for (const auto& entry : fs::directory_iterator(folder / within))
      files.push_back(within / entry.path().filename());
  }
  std::ranges::sort(files);
  return files;
}

fs::path choose_model_file(const fs::path& folder) {
  return with_context(folder.string(), [&] {
    return folder /
           choose_model_file(files_within(folder), [&](const auto& file) { return folder / file; });
  });
}

Model read_transformers(const fs::path& weights, const Bytes& bytes,
                        const std::function<Bytes(const fs::path&)>& open) {
  const fs::path folder = weights.parent_path();
  const fs::path config_file = folder / kConfigName;
  require(fs::exists(config_file), ErrorCode::kUnsupported,
          "{}: holds only weights, and no {} lies beside it; {}", weights.string(), kConfigName,
          kExportHint);
  const std::string type = model_type(config_file);
  const Architecture* architecture = find_architecture(type);
  if (architecture == nullptr) with_context(weights.string(), [&] { refuse_model_type(type); });
  transformers::Weights tensors(read_shards(weights, bytes, open), weights.string());

  Model model{.format = fmt::format("Transformers {}", architecture->name),
              .input_roles = {InputRole::kImage}};
  if (const std::optional<fs::path> file = find_image_processor(folder)) {
    apply_image_processor(model, *file, type);
  } else {
    model.preprocess = read_image_processor(Json::parse("{}"), type, saved_version(folder));
    record_preprocess(model,
                      {Evidence::kAssumed,
                       fmt::format("{}'s, for want of {}", architecture->name, kPreprocessorName)});
  }
  const Json config = Json::read(config_file);
  with_context(config_file.string(), [&] {
    require(!config["quantization_config"], ErrorCode::kUnsupported,
            "has a quantization_config, and quantised checkpoints are not supported");
    model.labels = read_labels(config);
    require(!model.labels.empty(), "id2label names no class");
    model.head.classes = static_cast<int>(model.labels.size());
    apply_head(model, *architecture);
    architecture->build({transformers::Config(config), tensors, folder}, model);
    tensors.check_all_read();
  });
  return model;
}

void apply_transformers_files(Model& model, const fs::path& onnx_file) {
  const auto takes_pixels = [](const TensorInfo& input) { return input.name == "pixel_values"; };
  if (std::ranges::none_of(model.network.inputs, takes_pixels)) return;  // Another model's files.
  fs::path folder = onnx_file.parent_path();
  if (folder.filename() == "onnx" && !find_image_processor(folder)) folder = folder.parent_path();
  const std::optional<fs::path> processor = find_image_processor(folder);
  if (!processor) return;
  const fs::path config_file = folder / kConfigName;
  const std::string type = fs::exists(config_file) ? model_type(config_file) : "";
  apply_image_processor(model, *processor, type);

  if (!fs::exists(config_file)) return;
  const Json config = Json::read(config_file);
  with_context(config_file.string(), [&] {
    if (config["id2label"]) model.labels = read_labels(config);
  });
  // The outputs of all look alike, but some are a softmax whose last class is "no object".
  if (const Architecture* architecture = find_architecture(type)) apply_head(model, *architecture);
}

}  // namespace besra
