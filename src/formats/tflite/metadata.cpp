#include "formats/tflite/metadata.hpp"

#include <yaml-cpp/yaml.h>

#include "core/log.hpp"
#include "core/python_literal.hpp"
#include "core/text.hpp"
#include "formats/label_files.hpp"
#include "formats/tflite/packed_files.hpp"
#include "formats/tflite/tensors.hpp"

namespace besra::tflite {
namespace {

// Slots, from TFLite's schema and from that of its metadata.
enum { kModelBuffers = 4, kModelMetadata = 6 };
enum { kEntryName, kEntryBuffer };
enum { kSubgraphMetadata = 3, kInputMetadata = 2, kOutputMetadata = 3 };
enum { kProcessUnits = 4, kAssociatedFiles = 6 };
enum { kFileName = 0, kFileType = 2 };
enum { kAxisLabels = 2, kValueLabels, kScoreCalibration };
enum { kUnitType, kUnitOptions };
enum { kMean, kDeviation };
constexpr int kNormalization = 1;

std::array<float, 3> per_channel(const std::vector<float>& values) {
  require(values.size() == 1 || values.size() == 3, "the metadata normalises {} channels",
          values.size());
  return {values[0], values[values.size() / 2], values.back()};
}

void adopt_normalization(Model& model, const FlatTable& metadata) {
  const std::vector<FlatTable> subgraphs = metadata.tables(kSubgraphMetadata);
  const auto inputs = subgraphs.empty() ? subgraphs : subgraphs[0].tables(kInputMetadata);
  // A model that takes bytes takes the pixels as they are, whatever they stand for within it.
  if (inputs.size() != 1 || model.network.inputs[0].dtype == DType::kU8) return;
  for (const FlatTable& unit : inputs[0].tables(kProcessUnits)) {
    if (unit.scalar<std::uint8_t>(kUnitType) != kNormalization) continue;
    const FlatTable options = unit.table(kUnitOptions);
    model.stated_preprocess.mean = per_channel(options.scalars<float>(kMean));
    model.stated_preprocess.std = per_channel(options.scalars<float>(kDeviation));
    model.notes.emplace_back("pre-processing: mean and deviation from the metadata");
  }
}

/// The name of the packed file that the metadata gives for the labels, or none.
std::string find_labels(const FlatTable& metadata) {
  std::string name;
  for (const FlatTable& subgraph : metadata.tables(kSubgraphMetadata)) {
    for (const FlatTable& output : subgraph.tables(kOutputMetadata)) {
      for (const FlatTable& file : output.tables(kAssociatedFiles)) {
        const auto type = file.scalar<std::uint8_t>(kFileType);
        if (name.empty() && (type == kAxisLabels || type == kValueLabels))
          name = file.bytes(kFileName);
        if (type == kScoreCalibration) warn("the metadata's calibration of scores is not applied");
      }
    }
  }
  return name;
}

/// Ultralytics packs JSON or a Python dictionary.
void adopt_settings(Model& model, const std::string& text) {
  for (const auto& entry : YAML::Load(python_as_yaml(text))) {
    model.metadata[entry.first.Scalar()] =
        entry.second.IsScalar() ? entry.second.Scalar() : YAML::Dump(entry.second);
  }
}

}  // namespace

void adopt_metadata(Model& model, const FlatTable& root, std::string_view file) {
  std::string labels;
  for (const FlatTable& entry : root.tables(kModelMetadata)) {
    if (entry.bytes(kEntryName) != "TFLITE_METADATA") continue;
    const auto buffer = entry.scalar<std::uint32_t>(kEntryBuffer);
    const std::string aligned(buffer_of(root.tables(kModelBuffers), buffer, file));
    adopt_normalization(model, FlatTable::root(aligned));
    labels = find_labels(FlatTable::root(aligned));
    break;
  }
  for (const auto& [name, content] : packed_files(file)) {
    try {
      if (name != labels && trim(content).starts_with('{')) {
        adopt_settings(model, content);
      } else if (model.label_files.empty() && (labels.empty() || name == labels)) {
        model.label_files = {
            parse_label_file("the packed " + printable(name), {bytes_of(content)})};
      }
    } catch (const std::exception& error) {
      warn("the packed file {} is not used: {}", printable(name), printable(error.what()));
    }
  }
}

}  // namespace besra::tflite
