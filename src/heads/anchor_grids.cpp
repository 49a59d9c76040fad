#include "heads/anchor_grids.hpp"

namespace besra::heads {

void add_anchor_level(Decoding& decoding, const AnchorGrid& head, const Field& fields,
                      Level level) {
  using enum AnchorGrid::Kind;
  const int spread = head.kind == kGaussian ? 2 : 1;
  const auto from = [&](int channel, int step = 1) {
    Field field = fields;
    field.offset += channel * fields.channel_stride;
    field.channel_stride *= step;
    field.squash = head.kind == kSquaredActivated ? Field::kAsIs : Field::kSigmoid;
    return field;
  };
  level.boxes = from(0, spread);
  if (head.kind == kGaussian) level.uncertainties = from(1, spread);
  level.objectness = from(4 * spread);
  level.classes = from(4 * spread + 1);
  if (head.softmax) level.classes.squash = Field::kSoftmax;

  const bool squared = head.kind == kSquared || head.kind == kSquaredActivated;
  level.box_coding = {.form = BoxCoding::kCenterSize,
                      .growth = squared ? BoxCoding::kSquare : BoxCoding::kExponential};
  if (head.point != AnchorGrid::Point::kCenter) {
    level.box_coding.pivot = head.point == AnchorGrid::Point::kLeftTop ? 0 : 1;
  }
  const float shift = (1 - head.scale_xy) / 2;
  const float factor = squared ? 4 : 1;
  std::vector<Prior> priors;
  priors.reserve(head.anchors.size());
  for (const auto [width, height] : head.anchors) {
    priors.push_back({shift * level.stride_x, shift * level.stride_y,
                      head.scale_xy * level.stride_x, head.scale_xy * level.stride_y,
                      width * (head.kind == kRegion ? level.stride_x : factor),
                      height * (head.kind == kRegion ? level.stride_y : factor)});
  }
  decoding.classes = level.class_channels;
  decoding.add(level, priors);
}

}  // namespace besra::heads
