// YOLOv5 and YOLOv7 decode alike, but have other anchors and score one class in other ways.

#include "heads/families/yolo/members.hpp"

#include "heads/layer_names.hpp"
#include "heads/traits.hpp"

namespace besra::heads::yolo {
namespace {

// YOLOv5's Detect module is layer 24 to 42, YOLOv7-tiny's layer 77, and the others' 105 or later.
constexpr int kFirstYolov7Index = 70;
constexpr int kFirstLargeYolov7Index = 100;

}  // namespace

std::string_view stated_anchored_member(const Subject& subject) {
  // YOLOv7's exporter writes no metadata.
  if (!subject.metadata("stride").empty()) return "yolov5";
  const std::optional<int> index = detect_module_index(subject.model.network);
  if (!index) return "";
  return *index >= kFirstYolov7Index ? "yolov7" : "yolov5";
}

std::string_view anchored_member(const Subject& subject) {
  const std::string_view stated = stated_anchored_member(subject);
  return stated.empty() ? "yolov5" : stated;
}

Anchors stock_anchors(const Subject& subject, std::string_view member, std::size_t levels) {
  // YOLOv7-tiny, the leaky one, has the anchors of YOLOv5.
  const std::optional<int> index = detect_module_index(subject.model.network);
  const bool tiny = member == "yolov7" && (index ? *index < kFirstLargeYolov7Index
                                                 : mostly(subject.graph, op::Unary::kLeakyRelu));
  Anchors all;
  for (const Anchors& level : profile_of(tiny ? "yolov5" : member).anchors(levels)) {
    all.insert(all.end(), level.begin(), level.end());
  }
  return all;
}

}  // namespace besra::heads::yolo
