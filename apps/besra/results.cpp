#include "results.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "eval/coco_results.hpp"

namespace besra::cli {
namespace {

using Json = nlohmann::ordered_json;

/// File names and labels need not be UTF-8, but JSON must be.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

double pixels(float value) { return std::round(value * 100.0) / 100; }
double fine(float value) { return std::round(value * 1e6) / 1e6; }

Json run_lengths(const Mask& mask, const Detections& image) {
  const Size size{image.width, image.height};
  return {{"size", {size.height, size.width}}, {"counts", Region(mask, size).counts(size)}};
}

Json to_json(const RotatedBox& box) {
  return {pixels(box.cx), pixels(box.cy), pixels(box.width), pixels(box.height), fine(box.angle)};
}

/// COCO numbers its 80 classes from 1 to 90, with gaps.
int coco_category(int class_id, const std::vector<std::string>& labels) {
  if (labels.size() != 80 || labels.front() != "person" || labels.back() != "toothbrush") {
    return class_id;
  }
  int category = class_id + 1;
  for (const int unused : {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}) {
    if (category >= unused) ++category;
  }
  return category;
}

std::string title_of(const Origin& origin) {
  std::string title = printable(origin.source);
  if (origin.page) title += fmt::format("  page {} of {}", origin.page->number, origin.page->count);
  if (origin.stream) title += fmt::format("  stream {}", *origin.stream);
  if (const auto& moment = origin.moment)
    title += fmt::format("  frame {} at {:.2f} s", moment->frame, moment->time);
  return title;
}

}  // namespace

std::string as_table(const Origin& origin, const Detections& detections) {
  std::string text =
      fmt::format("{}  {}x{}  {} found{}\n", title_of(origin), detections.width, detections.height,
                  detections.size(), detections.truncated ? ", and more past the limit" : "");
  if (detections.empty()) return text;
  text += "  score       x1       y1       x2       y2  class\n";
  for (const Detection& d : detections) {
    text += fmt::format("  {:5.3f} {:8.1f} {:8.1f} {:8.1f} {:8.1f}  {}{}\n", d.score, d.box.x1,
                        d.box.y1, d.box.x2, d.box.y2, printable(d.label),
                        d.track_id ? fmt::format(" #{}", *d.track_id) : "");
  }
  return text;
}

std::string as_json_line(const Origin& origin, const Detections& detections) {
  Json list = Json::array();
  for (const Detection& d : detections) {
    Json item = {{"class_id", d.class_id},
                 {"label", d.label},
                 {"score", fine(d.score)},
                 {"box", {pixels(d.box.x1), pixels(d.box.y1), pixels(d.box.x2), pixels(d.box.y2)}}};
    if (d.rotated) item["rotated"] = to_json(*d.rotated);
    for (const Keypoint& point : d.keypoints) {
      item["keypoints"].push_back({pixels(point.x), pixels(point.y), fine(point.score)});
    }
    if (d.mask) item["mask"] = run_lengths(*d.mask, detections);
    if (d.track_id) item["track_id"] = *d.track_id;
    list.push_back(std::move(item));
  }
  Json record = {{"source", origin.source}};
  if (origin.page) {
    record["page"] = origin.page->number;
    record["pages"] = origin.page->count;
  }
  if (origin.stream) record["stream"] = *origin.stream;
  if (const auto& moment = origin.moment) {
    record["frame"] = moment->frame;
    record["time"] = std::round(moment->time * 1e6) / 1e6;
    if (moment->dropped) record["dropped"] = *moment->dropped;
  }
  record["width"] = detections.width;
  record["height"] = detections.height;
  record["detections"] = std::move(list);
  if (detections.truncated) record["truncated"] = true;
  return dump(record) + '\n';
}

std::string as_yolo_lines(const Detections& detections) {
  std::string text;
  for (const Detection& d : detections) {
    const auto point = [&](double x, double y) {
      text += fmt::format(" {:.6f} {:.6f}", x / detections.width, y / detections.height);
    };
    text += std::to_string(d.class_id);
    if (const auto& r = d.rotated) {
      for (const Point corner : corners_of(*r)) point(corner.x, corner.y);
    } else {
      point((d.box.x1 + d.box.x2) / 2, (d.box.y1 + d.box.y2) / 2);
      point(d.box.x2 - d.box.x1, d.box.y2 - d.box.y1);
    }
    for (const Keypoint& keypoint : d.keypoints) {
      point(keypoint.x, keypoint.y);
      text += fmt::format(" {:.6f}", keypoint.score);
    }
    text += fmt::format(" {:.6f}", d.score);
    text += d.track_id ? fmt::format(" {}\n", *d.track_id) : "\n";
  }
  return text;
}

std::vector<std::string> as_coco_results(const ImageId& image, const Detections& detections,
                                         const std::vector<std::string>& labels) {
  std::vector<std::string> results;
  for (const Detection& d : detections) {
    results.push_back(as_coco_result(image, coco_category(d.class_id, labels), d,
                                     {detections.width, detections.height}));
  }
  return results;
}

}  // namespace besra::cli
