// The sections that turn a layer into boxes. They add to the head, and nothing to the network.

#include <numeric>

#include "core/text.hpp"
#include "formats/darknet/importer.hpp"

namespace besra::darknet {
namespace {

std::vector<std::array<float, 2>> anchors_of(const Section& section) {
  const std::vector<float> sizes = section.numbers("anchors");
  require(sizes.size() % 2 == 0, "anchors= has {} numbers, which are no pairs", sizes.size());
  const int64_t total = section.integer("num", 1);
  Ints mask(total);
  std::iota(mask.begin(), mask.end(), 0);
  if (section.type != "region" && section.has("mask")) mask = section.integers("mask");
  std::vector<std::array<float, 2>> anchors;
  for (const int64_t index : mask) {
    require(0 <= index && index < total, "mask names anchor {}, but num={}", index, total);
    require(2 * index + 1 < std::ssize(sizes), "needs anchor {}, but anchors= has only {} pairs",
            index, sizes.size() / 2);
    anchors.push_back({sizes[2 * index], sizes[2 * index + 1]});
  }
  return anchors;
}

void read_region(const Importer& in, const Section& section, AnchorGrid& grid) {
  require(section.integer("coords", 4) == 4, ErrorCode::kUnsupported, "coords must be 4");
  require(!section.has("tree"), ErrorCode::kUnsupported,
          "a class tree, as YOLO9000 has, is not supported");
  refuse_keys(section, {"background", "classfix"});
  grid.kind = AnchorGrid::Kind::kRegion;
  grid.softmax = section.flag("softmax");
  require(grid.softmax || !in.weights.by_alexeyab, ErrorCode::kUnsupported,
          "the weights are from AlexeyAB's Darknet, where class scores without softmax=1 have no "
          "activation at all. That is not supported. Or is the cfg damaged?");
}

void read_gaussian(const Section& section, AnchorGrid& grid) {
  grid.kind = AnchorGrid::Kind::kGaussian;
  grid.scale_xy = section.number("scale_x_y", 1);
  const std::string point = section.text("yolo_point", "center");
  if (point == "left_top") {
    grid.point = AnchorGrid::Point::kLeftTop;
  } else if (point == "right_bottom") {
    grid.point = AnchorGrid::Point::kRightBottom;
  } else {
    require(point == "center", "yolo_point={} is not center, left_top or right_bottom",
            printable(point));
  }
}

void read_yolo(const Importer& in, const Section& section, AnchorGrid& grid) {
  grid.scale_xy = section.number("scale_x_y", 1);
  if (section.flag("new_coords")) {
    grid.kind = AnchorGrid::Kind::kSquaredActivated;
  } else if (in.dialect.kind == Dialect::kYolor) {
    // YOLOR was trained with this formula, whatever its cfg says.
    grid.kind = AnchorGrid::Kind::kSquared;
    grid.scale_xy = 2;
  }
}

/// Darknet goes by the last head, so each one overwrites the one before.
void read_nms(Importer& in, const Section& section) {
  const std::string kind = section.text("nms_kind", "default");
  const float beta = section.number("beta_nms", 0.6F);
  if (in.dialect.kind != Dialect::kDarknet) return;
  Selection& defaults = in.head.defaults;
  // Despite its name, greedynms is diounms with a fixed exponent.
  defaults.overlap = kind == "greedynms" || kind == "diounms" ? Overlap::kDiou : Overlap::kIou;
  defaults.diou_beta = kind == "diounms" ? beta : 0.6F;
  require(defaults.overlap == Overlap::kDiou || kind == "default" || kind == "cornersnms",
          "nms_kind={} is not default, greedynms, diounms or cornersnms", printable(kind));
}

}  // namespace

Feature detection(Importer& in, const Section& section) {
  const Feature& x = in.previous();
  Head& head = in.head;
  AnchorGrid grid{.output = static_cast<int>(head.grids.size()), .anchors = anchors_of(section)};
  if (section.type == "region") {
    read_region(in, section, grid);
  } else if (section.type == "gaussian_yolo") {
    read_gaussian(section, grid);
  } else {
    read_yolo(in, section, grid);
  }
  read_nms(in, section);

  const int64_t classes = section.integer("classes", 20);
  const int64_t anchors = std::ssize(grid.anchors);
  const int64_t fields = grid.kind == AnchorGrid::Kind::kGaussian ? 9 : 5;
  require(x.channels == anchors * (fields + classes),
          "{} anchors and classes={} need filters={} in the convolution before it, which has {}",
          anchors, classes, anchors * (fields + classes), x.channels);
  require(head.grids.empty() || head.classes == classes,
          "has classes={}, but an earlier head has {}", classes, head.classes);
  head.family = "darknet";
  head.classes = static_cast<int>(classes);
  head.grids.push_back(std::move(grid));
  in.floats_per_class += anchors * x.floats_per_channel;
  in.builder.output(x.value, {.name = fmt::format("conv_{}", std::ssize(in.features) - 1),
                              .shape = {-1, x.channels, -1, -1}});
  Feature y = x.with({});
  y.unusable = "which is a detection head; a [route] must lead past it, so the cfg is damaged";
  return y;
}

}  // namespace besra::darknet
