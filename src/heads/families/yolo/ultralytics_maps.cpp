#include <numbers>

#include "core/text.hpp"
#include "heads/families/yolo/feature_maps.hpp"
#include "heads/layer_names.hpp"
#include "heads/metadata.hpp"

namespace besra::heads::yolo {
namespace {

constexpr int kUsualBins = 16;

/// Which branch of each level is which.
struct Roles {
  int boxes = 0;
  int classes = 1;
  int extra = 2;  ///< Past the last branch in a plain detector.
};

/// Exporters write boxes, classes and the rest in that order, but converters shuffle outputs.
std::optional<Roles> find_roles(const std::vector<Branch>& branches, const UltralyticsHead& stated,
                                bool is_known) {
  const auto holds_distances = [&](const Branch& branch) {
    // Four plain distances are also what FCOS and RTMDet give, from another point of the cell.
    return !branch.is_squashed() &&
           (branch.channels == 4 * kUsualBins || (is_known && branch.channels == 4));
  };
  std::array<int, 3> order{0, 1, 2};
  if (stated.exists()) {
    do {
      if (holds_distances(branches[order[0]]) && branches[order[1]].channels == stated.classes) {
        return Roles{order[0], order[1], order[2]};
      }
    } while (std::next_permutation(order.begin(), order.begin() + std::ssize(branches)));
    // Any number of bins can be trained.
    if (branches[1].channels == stated.classes && branches[0].channels % 4 == 0 &&
        !branches[0].is_squashed()) {
      return Roles{};
    }
  }
  return holds_distances(branches[0]) ? std::optional(Roles{}) : std::nullopt;
}

/// What the third branch is for, where the file does not say.
std::string_view task_shown(const Branch& extra, const RawOutputs& raw, const Network& network) {
  if (raw.prototypes) return "segment";
  if (extra.channels % 3 == 0) return "pose";
  // Other heads have one channel there for the quality of a box.
  return extra.channels == 1 && has_convolution_named(network, "cv4.0.2") ? "obb" : "";
}

KeypointCoding keypoints_of(const Branch& extra, const UltralyticsHead& stated, bool is_26) {
  // Without a shape, 18 channels may be 6 points with a score or 9 without.
  const auto [count, values] =
      stated.keypoint_shape.value_or(extra.channels % 2 != 0   ? std::array{extra.channels / 3, 3}
                                     : extra.channels % 3 != 0 ? std::array{extra.channels / 2, 2}
                                                               : std::array{0, 0});
  require((values == 2 || values == 3) && int64_t{count} * values == extra.channels,
          ErrorCode::kUnsupported,
          "the raw head has {} channels for keypoints, so the metadata's kpt_shape must be two "
          "numbers with that product, such as [17, 3] for 51",
          extra.channels);
  // YOLO26 gives the offset from the cell's centre, and the others half the offset from its corner.
  return {count, values, is_26 ? 1.0F : 2.0F, is_26 ? 0.0F : -0.5F};
}

}  // namespace

std::optional<Found> read_ultralytics_maps(const LoweredModel& lowered, const RawOutputs& raw) {
  const Network& network = lowered.model.network;
  const std::vector<Branch>& first = raw.maps[0].branches;
  if (first.size() > 3) return std::nullopt;
  const UltralyticsHead stated = ultralytics_head(lowered.model);
  const bool is_known = lowered.named || stated.exists() || has_ultralytics_names(network);
  const std::optional<Roles> roles = find_roles(first, stated, is_known);
  if (!roles) return std::nullopt;
  const int bins = first[roles->boxes].channels / 4;
  // Only YOLO26's heads have no bins, unless the file names the head of a model made otherwise.
  const bool is_26 = stated.name.empty() ? bins == 1 : stated.name.ends_with("26");

  std::string_view task = "detect";
  if (first.size() == 3) {
    const Branch& extra = first[roles->extra];
    task = stated.exists() ? stated.task : task_shown(extra, raw, network);
    if (task.empty()) return std::nullopt;
    const bool fits = task == "obb" ? extra.channels == 1 && !(is_26 && extra.is_squashed())
                                    : (task == "pose" || task == "segment") && !extra.is_squashed();
    require(fits && raw.prototypes.has_value() == (task == "segment") && stated.is_consistent(),
            ErrorCode::kUnsupported,
            "the metadata's task '{}' and head '{}' do not fit a raw head with {} channels beside "
            "its boxes and classes, and {} prototypes of masks",
            printable(task), printable(stated.name), extra.channels,
            raw.prototypes ? "with" : "no");
  }

  Found found{.member = "yolov8", .note = "head: raw distances and classes"};
  if (stated.exists()) found.evidence["head"] = {Evidence::kStated, "the metadata's task and head"};
  found.decoding.classes = first[roles->classes].channels;
  for (const FeatureMap& map : raw.maps) {
    Level level = map.level(lowered.input, found.decoding.classes);
    level.boxes = map.branches[roles->boxes].field;
    level.box_coding = {.form = BoxCoding::kDistances, .bins = bins};
    level.classes = map.branches[roles->classes].as_scores();
    if (task == "segment") {
      level.mask_weights = map.branches[roles->extra].field;
      level.mask_channels = map.branches[roles->extra].channels;
      found.decoding.prototypes = raw.prototypes.value_or(Prototypes{});
    } else if (task == "pose") {
      level.keypoints = map.branches[roles->extra].as_scores();
      level.keypoint_coding = keypoints_of(map.branches[roles->extra], stated, is_26);
    } else if (task == "obb" && is_26) {
      level.angles = map.branches[roles->extra].field;
    } else if (task == "obb") {
      constexpr float kPi = std::numbers::pi_v<float>;
      level.angles = map.branches[roles->extra].as_scores();
      level.angle_coding = {.scale = kPi, .shift = -kPi / 4};
    }
    found.decoding.add(level,
                       {level.stride_x / 2, level.stride_y / 2, level.stride_x, level.stride_y});
  }
  return found;
}

}  // namespace besra::heads::yolo
