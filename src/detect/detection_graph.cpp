#include "detect/detection_graph.hpp"

#include "detect/candidate.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

void check_field(const Field& field, int64_t anchors, int64_t cells, int64_t channels,
                 std::span<const int64_t> sizes) {
  if (!field.exists() || anchors * cells * channels == 0) return;
  int64_t first = field.offset;
  int64_t last = field.offset;
  for (const int64_t span : {(anchors - 1) * field.anchor_stride, (cells - 1) * field.cell_stride,
                             (channels - 1) * field.channel_stride}) {
    (span < 0 ? first : last) += span;
  }
  require(field.output < std::ssize(sizes) && first >= 0 && last < sizes[field.output],
          "the head does not fit output {}: it reads up to element {}", field.output, last);
}

Tensor pixel_mask(const Shape& shape, const Placement& placement) {
  require(shape.size() >= 2, "a pixel mask cannot have the shape {}", shape);
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  // Some exports take the mask at a lower resolution than the image.
  const auto inside = [](int64_t at, int64_t extent, int input, int start, int length) {
    const int64_t pixel = at * input / extent;
    return pixel >= start && pixel < start + length;
  };
  Tensor mask(DType::kF32, shape);
  const std::span<float> values = mask.values<float>();
  for (int64_t line = 0; line * columns < mask.size(); ++line) {
    if (!inside(line % rows, rows, placement.input.height, placement.top,
                placement.resized.height)) {
      continue;
    }
    for (int64_t x = 0; x < columns; ++x) {
      values[line * columns + x] =
          inside(x, columns, placement.input.width, placement.left, placement.resized.width);
    }
  }
  return mask;
}

std::array<float, 2> pair_for(InputRole role, const Placement& placement) {
  const auto floats = [](int a, int b) {
    return std::array{static_cast<float>(a), static_cast<float>(b)};
  };
  switch (role) {
    case InputRole::kScaleHw:
      return {placement.scale_y, placement.scale_x};
    case InputRole::kResizedSizeHw:
      return floats(placement.resized.height, placement.resized.width);
    case InputRole::kSourceSizeWh:
      return floats(placement.source.width, placement.source.height);
    default:
      fail(ErrorCode::kInternal, "the image is not a side input");
  }
}

}  // namespace

void Decoding::add(Level level, std::span<const Prior> level_priors) {
  level.anchors = static_cast<int>(level_priors.size());
  level.first_prior = static_cast<int>(priors.size());
  priors.insert(priors.end(), level_priors.begin(), level_priors.end());
  levels.push_back(level);
}

void check_bounds(const Decoding& decoding, std::span<const int64_t> output_sizes) {
  for (const Level& level : decoding.levels) {
    require(level.anchors > 0 && level.first_prior + level.anchors <= std::ssize(decoding.priors) &&
                level.classes.exists() && level.class_channels > 0,
            "the head has a level without anchors or classes");
    const auto check = [&](const Field& field, int channels) {
      check_field(field, level.anchors, int64_t{level.rows} * level.columns, channels,
                  output_sizes);
    };
    check(level.classes, level.class_channels);
    check(level.objectness, 1);
    check(level.uncertainties, 4);
    check(level.class_ids, 1);
    check(level.boxes, 4 * level.box_coding.bins);
    check(level.angles, level.angle_coding.sine_cosine ? 2 : 1);
    check(level.keypoints, level.keypoint_coding.count * level.keypoint_coding.values);
    check(level.mask_weights, level.mask_channels);
    check_field(level.count, 1, 1, 1, output_sizes);
    const RoiMaps& own = decoding.roi_maps;
    const int64_t cells = int64_t{own.rows} * own.columns;
    require(own.kind == RoiMaps::kNone
                ? level.mask_channels == 0 || decoding.prototypes.field.exists()
                : own.rows > 0 && own.columns > 0 && level.mask_channels % cells == 0 &&
                      own.density_x > 0 && own.density_y > 0,
            "the head's masks do not fit their maps");
    const Prototypes& maps = decoding.prototypes;
    check_field(maps.field, 1, int64_t{maps.rows} * maps.columns, level.mask_channels,
                output_sizes);
  }
}

void add_calibration(Decoding& decoding, const Head& head) {
  const auto& calibration = head.score_calibration;
  if (!calibration) return;
  const auto& curves = calibration->curves;
  const auto exists = [](const auto& curve) { return curve.has_value(); };
  require(std::ssize(curves) >= decoding.classes &&
              std::none_of(curves.begin() + decoding.classes, curves.end(), exists),
          "the calibration of scores has {} lines, but the model has {} classes", curves.size(),
          decoding.classes);
  decoding.calibration = calibration;
}

Tensor side_input(InputRole role, const TensorType& type, const Placement& placement) {
  if (role == InputRole::kPixelMask) return pixel_mask(type.shape, placement).to(type.dtype);
  const std::array<float, 2> pair = pair_for(role, placement);
  Tensor tensor(DType::kF32, type.shape);
  const std::span<float> values = tensor.values<float>();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = pair[i % 2];
  return tensor.to(type.dtype);
}

Detections decode(const Decoding& decoding, std::span<const float* const> outputs,
                  const Placement& placement, const Selection& selection) {
  const auto select = [&](const Selection& rule) {
    return suppress(find_candidates(decoding, outputs, rule), rule, overlap_rule(rule, placement));
  };
  const auto& calibration = decoding.calibration;
  Candidates kept =
      calibration ? select(before_calibration(selection, *calibration)) : select(selection);
  if (calibration) calibrate(kept, *calibration, selection, decoding.classes);

  const std::size_t each = decoding.levels.empty() ? 0 : decoding.levels.front().extras();
  std::vector<float> extras(each * kept.items.size());
  const FloatOutputs read{outputs.data()};
  for (std::size_t i = 0; each > 0 && i < kept.items.size(); ++i) {
    const Candidate& candidate = kept.items[i];
    CandidateReader(decoding.levels[candidate.level], decoding.priors.data(), read, candidate.index)
        .read_extras(&extras[i * each]);
  }
  const Field& maps = decoding.prototypes.field;
  Detections result = to_detections(decoding, kept, extras,
                                    maps.exists() ? outputs[maps.output] : nullptr, placement);
  if (selection.drops_empty_masks) {
    std::erase_if(result.items, [](const Detection& found) {
      return found.mask && std::ranges::find(found.mask->pixels, 1) == found.mask->pixels.end();
    });
  }
  return result;
}

}  // namespace besra
