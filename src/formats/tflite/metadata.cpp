#include "formats/tflite/metadata.hpp"

#include <yaml-cpp/yaml.h>

#include "core/python_literal.hpp"
#include "core/text.hpp"
#include "formats/label_files.hpp"
#include "formats/tflite/packed_files.hpp"
#include "formats/tflite/score_curves.hpp"
#include "formats/tflite/tensors.hpp"
#include "tflite_metadata_generated.h"

namespace besra::tflite {
namespace {

// The types of associated files.
enum { kAxisLabels = 2, kValueLabels, kScoreCalibration };

using Files = std::vector<PackedFile>;

std::array<float, 3> per_channel(const std::vector<float>& values) {
  require(values.size() == 1 || values.size() == 3, "the metadata normalises {} channels",
          values.size());
  return {values[0], values[values.size() / 2], values.back()};
}

void adopt_normalization(Model& model, const described::SubGraph& metadata) {
  const auto inputs = tables_of(metadata.inputs());
  // A model that takes bytes takes the pixels as they are, whatever they stand for within it.
  if (inputs.size() != 1 || model.network.inputs[0].dtype == DType::kU8) return;
  for (const auto* unit : tables_of(inputs[0]->process_units())) {
    const auto* options = unit->options_as_Normalization();
    if (options == nullptr) continue;
    model.stated_preprocess.mean = per_channel(numbers_of(options->mean()));
    model.stated_preprocess.std = per_channel(numbers_of(options->std()));
    model.notes.emplace_back("pre-processing: mean and deviation from the metadata");
  }
}

/// Runs `read` on a file's content. Errors name the file.
auto read_packed(const PackedFile& file, const auto& read) {
  return with_context("the packed file " + printable(file.name),
                      [&] { return read(file.content); });
}

/// The first of the files that a tensor's metadata names with one of these types.
const PackedFile* associated_file(const described::Tensor& tensor, std::initializer_list<int> types,
                                  const Files& files) {
  for (const auto* entry : tables_of(tensor.associated_files())) {
    if (std::ranges::count(types, entry->type()) == 0) continue;
    const std::string_view name = view_of(entry->name());
    const auto file = std::ranges::find(files, name, &PackedFile::name);
    require(
        file != files.end(),
        "the metadata names the file {}, which is not packed in the model. Is the model cut short?",
        printable(name));
    return &*file;
  }
  return nullptr;
}

void adopt_calibration(Head& head, const described::ScoreCalibration& options,
                       const PackedFile* file, const std::optional<ssd::Suppression>& own_nms) {
  require(file != nullptr, "the metadata asks to calibrate the scores, but names no file for it");
  require(!head.score_calibration, ErrorCode::kUnsupported,
          "Besra lacks a calibration of scores for more than one output");
  const auto transform = options.transformation();
  require(transform <= static_cast<int>(ScoreCalibration::Transform::kInverseLogistic),
          ErrorCode::kUnsupported, "Besra lacks the transformation {} of scores", transform);
  const auto default_score = options.default_score();
  require(std::isfinite(default_score), "the metadata's default score is {}", default_score);
  head.score_calibration = {
      .transform = static_cast<ScoreCalibration::Transform>(transform),
      .default_score = default_score,
      .curves = read_packed(*file,
                            [](const std::string& content) {
                              return parse_score_curves(as_text({bytes_of(content)}));
                            }),
      .least_raw_score = own_nms ? own_nms->score : std::numeric_limits<float>::lowest(),
      .most_raw_detections = own_nms ? static_cast<int>(own_nms->total) : 0};
  // The operator's threshold is for the scores before they are calibrated.
  if (own_nms) head.stated.score = Selection().score;
}

/// Takes what the outputs' metadata says of the scores, and returns the file of labels, if any.
const PackedFile* adopt_outputs(Model& model, const described::SubGraph& metadata,
                                const Files& files,
                                const std::optional<ssd::Suppression>& own_nms) {
  const PackedFile* labels = nullptr;
  std::optional<float> threshold;
  for (const auto* output : tables_of(metadata.outputs())) {
    if (labels == nullptr) labels = associated_file(*output, {kAxisLabels, kValueLabels}, files);
    for (const auto* unit : tables_of(output->process_units())) {
      if (const auto* options = unit->options_as_ScoreThresholding())
        threshold = options->threshold();
      const auto* calibration = unit->options_as_ScoreCalibration();
      if (calibration == nullptr) continue;
      adopt_calibration(model.head, *calibration,
                        associated_file(*output, {kScoreCalibration}, files), own_nms);
      model.notes.emplace_back("scores: calibrated as the metadata says");
    }
  }
  std::optional<float>& score = model.head.stated.score;
  const float least = score.value_or(own_nms ? own_nms->score : 0);
  if (threshold > least && threshold > 0) score = std::min(*threshold, 1.0F);
  return labels;
}

/// Ultralytics packs JSON or a Python dictionary.
void adopt_settings(Model& model, const std::string& text) {
  for (const auto& entry : YAML::Load(python_as_yaml(text))) {
    std::string& value = model.metadata[entry.first.Scalar()];
    value = entry.second.IsScalar() ? entry.second.Scalar() : YAML::Dump(entry.second);
    // Other formats' metadata has Python's words for these.
    if (value == "true") value = "True";
    if (value == "false") value = "False";
  }
}

}  // namespace

void adopt_metadata(Model& model, const schema::Model& root, std::string_view file,
                    const std::optional<ssd::Suppression>& own_nms) {
  const Files files = packed_files(file);
  const PackedFile* labels = nullptr;
  bool is_described = false;
  for (const auto* entry : tables_of(root.metadata())) {
    if (view_of(entry->name()) != "TFLITE_METADATA") continue;
    const std::string aligned(buffer_of(root, entry->buffer(), file));
    const auto subgraphs = tables_of(verified_root<described::Model>(aligned).subgraphs());
    if (!subgraphs.empty()) {
      adopt_normalization(model, *subgraphs[0]);
      labels = adopt_outputs(model, *subgraphs[0], files, own_nms);
    }
    is_described = true;
    break;
  }
  for (const PackedFile& packed : files) {
    // Where no metadata says what each file is, its name must.
    const std::string name = lowercase(packed.name);
    const bool holds_labels = labels != nullptr ? &packed == labels
                                                : name.find("label") != name.npos ||
                                                      (!is_described && name.ends_with(".txt"));
    // Ultralytics has declared its settings as the file of labels.
    if (trim(packed.content).starts_with('{'))
      read_packed(packed, [&](const std::string& content) { adopt_settings(model, content); });
    if (holds_labels && model.label_files.empty() && !model.metadata.contains("names")) {
      model.label_files = {
          parse_label_file("the packed " + printable(packed.name), {bytes_of(packed.content)})};
    }
  }
}

}  // namespace besra::tflite
