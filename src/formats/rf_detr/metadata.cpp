#include "formats/rf_detr/metadata.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "formats/json.hpp"

namespace besra {
namespace {

constexpr const char* kRfDetrEntry = "rfdetr_inference";
constexpr int kMostRfDetrClasses = 1 << 16;

/// The place of the member's text among `choices`. The first is the default.
std::size_t choice_of(const Json& entry, const std::string& key,
                      const std::vector<std::string>& choices) {
  const std::string text = entry[key].text_or(choices.front());
  const auto found = std::ranges::find(choices, text);
  require(found != choices.end(), "{} is '{}', and Besra knows only {}", key, printable(text),
          fmt::to_string(fmt::join(choices, ", ")));
  return found - choices.begin();
}

PreprocessOptions rf_detr_preprocess(const Json& entry) {
  using enum Interpolation;
  const bool antialias = entry["resize_antialias"].flag_or(false);
  const std::array filters{antialias ? kAntialias : kBilinear,
                           antialias ? kAntialiasBicubic : kBicubic, kNearest};
  // The statistics are those of pixels that have been scaled.
  const double scale = entry["pixel_scale"] ? entry["pixel_scale"].number() : 1 / 255.0;
  require(scale > 0, "pixel_scale must be above 0");
  const auto in_pixels = [&](const std::string& key) {
    const std::vector<Json> values = entry[key].items();
    require(values.size() == 1 || values.size() == 3, "{} must have 1 or 3 numbers", key);
    std::array<float, 3> result{};
    for (std::size_t i = 0; i < result.size(); ++i)
      result.at(i) = static_cast<float>(values[i % values.size()].number() / scale);
    return result;
  };
  const std::array<float, 3> deviations = in_pixels("stds");
  require(std::ranges::min(deviations) > 0, "stds must be above 0");
  return {.resize = ResizeMode::kStretch,
          .interpolation = filters.at(
              choice_of(entry, "resize_interpolation", {"bilinear", "bicubic", "nearest"})),
          .color = choice_of(entry, "channel_order", {"RGB", "BGR"}) == 0 ? ColorOrder::kRgb
                                                                          : ColorOrder::kBgr,
          .mean = in_pixels("means"),
          .std = deviations};
}

/// The logits have a column for each id up to `num_classes`. Not all have names: COCO's ids have
/// gaps, and training on most other data sets never uses the last column.
std::vector<std::string> rf_detr_labels(const Json& entry) {
  std::vector<std::string> labels;
  const Json by_id = entry["class_id_to_name"];
  for (const std::string& key : by_id ? by_id.keys() : std::vector<std::string>{}) {
    const int id = to_number<int>(key).value_or(-1);
    require(id >= 0 && id < kMostRfDetrClasses, "class_id_to_name has the id '{}'", printable(key));
    while (std::ssize(labels) <= id) labels.push_back(std::to_string(labels.size()));
    labels[id] = by_id[key].text();
  }
  if (labels.empty() && entry["class_names"]) {
    for (const Json& name : entry["class_names"].items()) labels.push_back(name.text());
  }
  if (!labels.empty() && entry["num_classes"]) {
    const int64_t last = entry["num_classes"].integer(0, kMostRfDetrClasses);
    if (std::ssize(labels) <= last) labels.resize(last + 1);
  }
  return labels;
}

void apply_rf_detr_entry(Model& model, const Json& entry) {
  if (entry["schema_version"]) entry["schema_version"].integer(1, 1);
  // With keypoints, the scores take in how uncertain those are.
  choice_of(entry, "task", {"detect", "segment"});
  choice_of(entry, "box_format", {"cxcywh_normalized"});
  choice_of(entry, "selection_policy", {"all_logits"});
  const PreprocessOptions preprocess = rf_detr_preprocess(entry);
  const auto limit = static_cast<int>(entry["num_select"].integer(1, 1 << 30));
  model.labels = rf_detr_labels(entry);

  if (!model.labels.empty()) model.notes.emplace_back("labels: from the metadata");
  model.stated_preprocess = preprocess;
  model.head.family = "rf-detr";
  model.head.stated.max_detections = limit;
  model.head.stated.multi_label = true;
  for (const char* setting : {"head", "resize", "interpolation", "color", "mean", "std",
                              "max-detections", "multi-label"}) {
    model.evidence[setting] = {Evidence::kStated, "RF-DETR's metadata"};
  }
}

}  // namespace

bool apply_rf_detr_metadata(Model& model) {
  const auto entry = model.metadata.find(kRfDetrEntry);
  if (entry == model.metadata.end()) return false;
  try {
    apply_rf_detr_entry(model, Json::parse(entry->second));
  } catch (const Error& error) {
    model.metadata[kNoHead] =
        fmt::format("the metadata's {} cannot be followed: {}", kRfDetrEntry, error.what());
  }
  return true;
}

}  // namespace besra
