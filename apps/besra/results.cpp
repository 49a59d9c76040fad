#include "results.hpp"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::cli {
namespace {

using Json = nlohmann::ordered_json;

/// File names and labels need not be UTF-8, but JSON must be.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

double pixels(float value) { return std::round(value * 100.0) / 100; }
double fine(float value) { return std::round(value * 1e6) / 1e6; }

/// COCO's uncompressed run-length code: column by column over the whole image, zeros first.
Json run_lengths(const Mask& mask, const Detections& image) {
  std::vector<std::int64_t> counts;
  std::int64_t run_start = 0;
  const auto set = [&](std::int64_t position, bool on) {
    if (on != (counts.size() % 2 == 1))
      counts.push_back(position - std::exchange(run_start, position));
  };
  const std::int64_t total = std::int64_t{image.width} * image.height;
  for (int x = 0; x < mask.width; ++x) {
    const std::int64_t top = std::int64_t{mask.left + x} * image.height + mask.top;
    for (int y = 0; y < mask.height; ++y) set(top + y, mask.pixels[y * mask.width + x] != 0);
    const bool next_column_follows = mask.height == image.height && x + 1 < mask.width;
    if (!next_column_follows && top + mask.height < total) set(top + mask.height, false);
  }
  counts.push_back(total - run_start);
  return {{"size", {image.height, image.width}}, {"counts", counts}};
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

Json coco_image_id(const fs::path& source) {
  const std::string stem = source.stem().string();
  std::int64_t number = 0;
  const auto parsed = std::from_chars(stem.data(), stem.data() + stem.size(), number);
  return parsed.ec == std::errc() && *parsed.ptr == '\0' ? Json(number) : Json(stem);
}

}  // namespace

std::string as_table(const fs::path& source, const Detections& detections) {
  std::string text = fmt::format("{}  {}x{}  {} found{}\n", printable(source.string()),
                                 detections.width, detections.height, detections.size(),
                                 detections.truncated ? ", and more past the limit" : "");
  if (detections.empty()) return text;
  text += "  score       x1       y1       x2       y2  class\n";
  for (const Detection& d : detections) {
    text += fmt::format("  {:5.3f} {:8.1f} {:8.1f} {:8.1f} {:8.1f}  {}\n", d.score, d.box.x1,
                        d.box.y1, d.box.x2, d.box.y2, printable(d.label));
  }
  return text;
}

std::string as_json_line(const fs::path& source, const Detections& detections) {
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
    list.push_back(std::move(item));
  }
  Json record = {{"source", source.string()},
                 {"width", detections.width},
                 {"height", detections.height},
                 {"detections", std::move(list)}};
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
      const double cos = std::cos(r->angle);
      const double sin = std::sin(r->angle);
      for (const auto& [u, v] : {std::pair(-0.5, -0.5), {0.5, -0.5}, {0.5, 0.5}, {-0.5, 0.5}}) {
        point(r->cx + u * r->width * cos - v * r->height * sin,
              r->cy + u * r->width * sin + v * r->height * cos);
      }
    } else {
      point((d.box.x1 + d.box.x2) / 2, (d.box.y1 + d.box.y2) / 2);
      point(d.box.x2 - d.box.x1, d.box.y2 - d.box.y1);
    }
    for (const Keypoint& keypoint : d.keypoints) {
      point(keypoint.x, keypoint.y);
      text += fmt::format(" {:.6f}", keypoint.score);
    }
    text += fmt::format(" {:.6f}\n", d.score);
  }
  return text;
}

std::vector<std::string> as_coco_results(const fs::path& source, const Detections& detections,
                                         const std::vector<std::string>& labels) {
  std::vector<std::string> results;
  for (const Detection& d : detections) {
    Json item = {{"image_id", coco_image_id(source)},
                 {"category_id", coco_category(d.class_id, labels)},
                 {"bbox",
                  {pixels(d.box.x1), pixels(d.box.y1), pixels(d.box.x2 - d.box.x1),
                   pixels(d.box.y2 - d.box.y1)}},
                 {"score", fine(d.score)}};
    if (d.rotated) item["rotated"] = to_json(*d.rotated);
    for (const Keypoint& point : d.keypoints) {
      for (const double value : {pixels(point.x), pixels(point.y), fine(point.score)}) {
        item["keypoints"].push_back(value);
      }
    }
    if (d.mask) item["segmentation"] = run_lengths(*d.mask, detections);
    results.push_back(dump(item));
  }
  return results;
}

}  // namespace besra::cli
