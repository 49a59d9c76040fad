// YOLO heads that are cut off at their last convolutions. Such a graph does not show its formulas,
// so they come from what the file states or names, or from the one family that has such maps.

#include "heads/anchor_grids.hpp"
#include "heads/families/yolo/feature_maps.hpp"
#include "heads/layer_names.hpp"
#include "heads/metadata.hpp"
#include "heads/traits.hpp"

namespace besra::heads::yolo {
namespace {

constexpr int kCocoClasses = 80;

/// Branches of 4, 1 and more channels are YOLOX's, or those of a YOLO26 with one class and a task.
bool are_yolox_maps(const LoweredModel& lowered, const RawOutputs& raw) {
  const std::vector<Branch>& branches = raw.maps[0].branches;
  if (branches.size() != 3 || branches[0].channels != 4 || branches[0].is_squashed() ||
      branches[1].channels != 1 || raw.prototypes) {
    return false;
  }
  const UltralyticsHead stated = ultralytics_head(lowered.model);
  if (stated.exists() && stated.task != "detect") return false;
  // YOLO26 squashes neither its keypoints nor its angle.
  const Network& network = lowered.model.network;
  const int channels = branches[2].channels;
  if (branches[2].is_squashed() || has_convolution_named(network, "obj_preds")) return true;
  if (has_ultralytics_names(network)) return false;
  if (stated.exists()) return stated.classes == channels;
  if (channels != 1 && channels % 3 != 0) return true;
  require(lowered.named, ErrorCode::kUnsupported,
          "the outputs are the raw maps of a YOLOX with {} classes, or of a YOLO26 with one class "
          "and {}: give --head yolox or --head yolo26",
          channels, channels == 1 ? "an angle" : "keypoints");
  return lowered.model.head.family == "yolox";
}

Found read_yolox(const LoweredModel& lowered, const std::vector<FeatureMap>& maps) {
  Found found{.member = "yolox", .note = "head: the grid is not applied in the graph"};
  for (const FeatureMap& map : maps) {
    Level level = map.level(lowered.input, found.decoding.classes = map.branches[2].channels);
    level.boxes = map.branches[0].field;
    level.box_coding = {.form = BoxCoding::kCenterSize, .growth = BoxCoding::kExponential};
    level.objectness = map.branches[1].as_scores();
    level.classes = map.branches[2].as_scores();
    found.decoding.add(level,
                       {0, 0, level.stride_x, level.stride_y, level.stride_x, level.stride_y});
  }
  return found;
}

std::optional<Found> read_anchored(const LoweredModel& lowered,
                                   const std::vector<FeatureMap>& maps) {
  const Head& head = lowered.model.head;
  // Ultralytics states a task only for heads without anchors.
  if (ultralytics_head(lowered.model).exists()) return std::nullopt;
  const Branch& branch = maps[0].branches[0];
  const bool split = maps[0].grid.anchors > 1;
  const int given = static_cast<int>(head.anchors.size() / maps.size());
  const int each = split ? maps[0].grid.anchors : given > 0 ? given : 3;
  const int fields = split ? branch.channels : branch.channels / each;
  if (fields < 6 || (!split && branch.channels % each != 0)) return std::nullopt;
  if (branch.field.squash == Field::kSoftmax) return std::nullopt;
  // Darknet's YOLOs give such maps too, with another formula. Only the later ones squash it all.
  const std::string_view stated = stated_anchored_member(lowered);
  const bool is_later = branch.is_squashed() || !stated.empty();
  require(split || is_later || lowered.named, ErrorCode::kUnsupported,
          "the outputs look like raw YOLO heads with {} classes, but do not show their formula: "
          "give --head yolov3 or --head yolov5, and --anchors W,H,W,H,...",
          fields - 5);
  // YOLOv5's maps may end in mask weights or keypoints, which would pass for classes.
  const int names = ultralytics_head(lowered.model).classes;
  require(lowered.metadata("stride").empty() || names == 0 || names == fields - 5,
          ErrorCode::kUnsupported,
          "the raw YOLO heads have {} values for each anchor, which is not a box, an objectness "
          "and the metadata's {} classes",
          fields, names);

  Found found{.member = lowered.named ? std::string_view(head.family) : anchored_member(lowered),
              .note = "head: raw maps with anchors",
              .takes_anchors = true};
  Anchors anchors = head.anchors;
  // Training on COCO keeps the stock anchors, but those of YOLOv5 are not YOLOv7's.
  const bool may_be_either = stated.empty() && halves_by_pooling(lowered.graph);
  if (anchors.empty() && each == 3 &&
      (lowered.named || (fields - 5 == kCocoClasses && !may_be_either))) {
    anchors = stock_anchors(lowered, stated.empty() ? found.member : stated, maps.size());
    found.evidence["anchors"] = {
        Evidence::kAssumed,
        fmt::format("the file has none, so they are those of the stock {}", found.member)};
  }
  require(anchors.size() == each * maps.size(),
          anchors.empty() ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument,
          "the outputs are raw YOLO heads, which need {} anchors, not {}: give --anchors "
          "W,H,W,H,... in input pixels, finest level first, or --head yolov5 or yolov7 for the "
          "stock ones",
          each * maps.size(), anchors.size());

  const bool squared = found.member != "yolov3" || is_later;
  auto next = anchors.begin();
  for (const FeatureMap& map : maps) {
    Field field = map.branches[0].field;
    if (!split) field.anchor_stride = fields * field.channel_stride;
    add_anchor_level(found.decoding,
                     {.kind = squared ? AnchorGrid::Kind::kSquared : AnchorGrid::Kind::kExponential,
                      .anchors = {next, next + each},
                      .scale_xy = squared ? 2.0F : 1.0F},
                     field, map.level(lowered.input, fields - 5));
    next += each;
  }
  return found;
}

}  // namespace

std::optional<Found> find_raw(const LoweredModel& lowered, const Tracer& tracer) {
  const RawOutputs raw = find_feature_maps(lowered, tracer);
  if (raw.maps.empty() || (raw.maps.size() == 1 && !lowered.named)) return std::nullopt;
  if (raw.maps[0].branches.size() == 1) return read_anchored(lowered, raw.maps);
  if (raw.maps[0].grid.anchors != 1) return std::nullopt;
  if (are_yolox_maps(lowered, raw)) return read_yolox(lowered, raw.maps);
  return read_ultralytics_maps(lowered, raw);
}

}  // namespace besra::heads::yolo
