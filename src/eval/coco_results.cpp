#include "eval/coco_results.hpp"

#include <nlohmann/json.hpp>

#include "eval/similarity.hpp"

namespace besra {

// Nothing is rounded, so that other tools come to the same figures.
std::string as_coco_result(const ImageId& image, const Id& category, const Detection& detection,
                           Size size) {
  using Json = nlohmann::ordered_json;
  const Rectangle box = rectangle_of(detection.box);
  const auto as_json = [](const auto& id) { return Json(id); };
  Json item = {{"image_id", std::visit(as_json, image)},
               {"category_id", std::visit(as_json, category)},
               {"bbox", {box.x, box.y, box.width, box.height}},
               {"score", detection.score}};
  if (const auto& r = detection.rotated)
    item["rotated"] = {r->cx, r->cy, r->width, r->height, r->angle};
  for (const Keypoint& point : detection.keypoints) {
    for (const float value : {point.x, point.y, point.score}) item["keypoints"].push_back(value);
  }
  if (detection.mask) {
    item["segmentation"] = {{"size", {size.height, size.width}},
                            {"counts", format_counts(Region(*detection.mask, size).counts(size))}};
  }
  if (detection.track_id) item["track_id"] = *detection.track_id;
  return item.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace besra
