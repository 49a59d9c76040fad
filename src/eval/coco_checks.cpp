#include "eval/coco_checks.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/numbers.hpp"

namespace besra {
namespace {

using Json = nlohmann::json;

/// How sure a model was of an annotation, under any of the usual words.
std::optional<double> score_of(const Json& item) {
  static const std::set<std::string> words = {
      "bbox_score", "conf", "confidence", "det_score", "prob", "probability", "score"};
  if (!item.is_object()) return std::nullopt;
  for (const Json* holder : {&item, item.contains("attributes") ? &item["attributes"] : &item}) {
    for (const auto& [key, value] : holder->items()) {
      if (!words.contains(lowercase(key))) continue;
      if (value.is_number()) return value.get<double>();
      const auto quoted =
          value.is_string() ? to_number<double>(trim(value.get<std::string>())) : std::nullopt;
      if (quoted) return quoted;
    }
  }
  return std::nullopt;
}

}  // namespace

void refuse_predictions(const Json& file, const LabelContext& context) {
  const Json* list = file.is_array()                ? &file
                     : file.contains("annotations") ? &file["annotations"]
                                                    : nullptr;
  if (list == nullptr || !list->is_array() || list->empty()) return;
  std::size_t scored = 0;
  bool is_sure = file.is_object();
  for (const Json& item : *list) {
    const std::optional<double> score = score_of(item);
    if (!score) continue;
    ++scored;
    // Tools give such a score, or none, to what a person has drawn.
    is_sure &= *score == 0 || *score == 1 || *score == 100;
  }
  require(is_sure || 2 * scored <= list->size(),
          "its objects have scores: these are predictions, not ground truth");
  const auto ends_in_a_fraction = [](const Json& item) {
    return item.contains("bbox") && item["bbox"].is_array() && item["bbox"].size() == 5 &&
           item["bbox"][4] > 0 && item["bbox"][4] <= 1;
  };
  require(context.outlines || !std::all_of(list->begin(), list->end(), ends_in_a_fraction),
          "each 'bbox' ends in what seems a score: these are predictions, not ground truth");
}

void check_unlisted(const std::set<Id>& unlisted, const DataSet& data) {
  if (unlisted.empty()) return;
  std::set<bool> kinds;
  std::size_t empty = 0;
  for (const Sample& sample : data.samples) {
    kinds.insert(number_of(sample.id).has_value());
    empty += sample.objects.empty() ? 1 : 0;
  }
  for (const Id& id : unlisted) {
    require(kinds.contains(number_of(id).has_value()), "no image has the id {}, or one like it",
            printable(text_of(id)));
  }
  require(empty < 2 || empty != unlisted.size(),
          "{} images have no annotations, and as many that are not listed have some, such as {}: "
          "mend their ids, or remove those annotations",
          empty, printable(text_of(*unlisted.begin())));
  warn("images that have annotations but are not listed are not part of the set: {}",
       unlisted.size());
}

void refuse_fractions(const DataSet& data) {
  bool has_any = false;
  for (const Sample& sample : data.samples) {
    for (const Object& object : sample.objects) {
      const Rectangle& box = object.box;
      if (std::max({box.x, box.y, box.width, box.height}) > 1) return;
      has_any |= box.width > 0 && box.width < 1;
    }
  }
  require(!has_any, "its boxes are fractions of their images, but COCO's are in pixels");
}

}  // namespace besra
