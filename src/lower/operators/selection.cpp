// Operators that choose elements by their values, and so give counted tensors.
#include <cmath>
#include <limits>

#include "lower/counted.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

using enum op::Binary::Kind;

constexpr float kLowestScore = -std::numeric_limits<float>::infinity();

Operand modulo(const Operand& x, int64_t divisor) {
  return binary(kMod, x, like(x, static_cast<double>(divisor)));
}

Operand quotient(const Operand& x, int64_t divisor) {
  return divisor == 1 ? x : x / like(x, static_cast<double>(divisor));
}

Operand non_zero(Context& c) {
  const Operand places = true_places(c[0]);
  if (c[0].rank() == 0) return slice(unsqueeze(places, 0), 0, 0, 0);
  const Shape strides = dense_strides(c[0].shape());
  Operands rows;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const Operand index = quotient(places, strides[axis]);
    const bool is_outermost = extent_between(c[0].shape(), 0, axis) == 1;
    rows.push_back(unsqueeze(is_outermost ? index : modulo(index, c[0].extent(axis)), 0));
  }
  return concat(rows, 0);
}

Operand compress(Context& c) {
  const Operand x = c.has("axis") ? c[0] : reshape_to(c[0], {product(c[0].extents())});
  const int axis = c.axis(x.rank(), 0);
  const Operand places = true_places(c[1]);
  require(!places.constant() || places.size() == 0 ||
              places.constant().values<int64_t>().back() < x.extent(axis),
          "the condition {} does not fit {}", c[1].type(), x.type());
  return emit(op::Gather{axis}, {x, places});
}

/// Boxes along the last axis, as their low corner and their high one.
Operand ordered_corners(const Operand& boxes, bool from_centers) {
  const Operand a = slice(boxes, -1, 0, 2);
  const Operand b = slice(boxes, -1, 2, 2);
  return concat(from_centers ? Operands{a - b * 0.5, a + b * 0.5}
                             : Operands{binary(kMin, a, b), binary(kMax, a, b)},
                boxes.rank() - 1);
}

Operand non_max_suppression(Context& c) {
  const bool from_centers = c.flag("center_point_box");
  require(c[1].rank() == 3 && c[0].rank() == 3, "the boxes {} do not fit the scores {}",
          c[0].type(), c[1].type());
  const Extent number = c[1].extents()[2];
  const bool is_counted = c[0].is_counted() || c[1].is_counted();
  const Operand boxes = is_counted ? uncounted(with_extent(c[0], 1, number), 1) : c[0];
  const Operand scores = masked(c[1], {2}, kLowestScore);
  if (boxes.is_counted() || scores.is_counted()) throw NotConstant{};
  require(boxes.shape() == Shape{scores.extent(0), scores.extent(2), 4},
          "the boxes {} do not fit the scores {}", c[0].type(), c[1].type());
  const op::Nms nms{.score = c.has(4) ? static_cast<float>(c.constant_real(4)) : kLowestScore,
                    .iou = c.has(3) ? static_cast<float>(c.constant_real(3)) : 0,
                    .limit = std::min(c.has(2) ? c.constant_int(2) : 0, number.high())};
  if (nms.limit <= 0 || scores.size() == 0) return filled(c.emitter(), DType::kI64, {0, 3}, 0);

  const Operands kept = c.emitter().emit(nms, {ordered_corners(boxes, from_centers), scores});
  const Operand places = reshape(kept[0], {kept[0].size(), 1});
  if (kept[1].size() == 1) {
    const Operand zeros = filled(c.emitter(), DType::kI64, {nms.limit, 2}, 0);
    return with_extent(concat({zeros, places}, 1), 0, Extent(kept[1], 0, nms.limit));
  }
  const Operand slots = true_places(less(iota(c.emitter(), nms.limit), unsqueeze(kept[1], 2)));
  const Operand group = unsqueeze(quotient(slots, nms.limit), 1);
  return concat({quotient(group, scores.extent(1)), modulo(group, scores.extent(1)),
                 emit(op::Gather{0}, {places, slots})},
                1);
}

/// TensorRT's plug-in. It gives a count, and boxes, scores and classes padded with zeros.
Operand efficient_nms(Context& c) {
  c.ignore({"plugin_version", "plugin_namespace"});
  if (c.has(2)) unsupported("an input of anchors");
  if (c[0].is_counted() || c[1].is_counted()) throw NotConstant{};
  // Here a score that equals the threshold passes.
  op::Nms nms{std::nextafter(c.real("score_threshold"), kLowestScore), c.real("iou_threshold")};
  const int64_t limit = bounded(c.integer("max_output_boxes"), "max_output_boxes", 1);
  const int64_t background = c.integer("background_class", -1);
  const bool across_classes = c.flag("class_agnostic");

  const Operand given = c[0].rank() == 3 ? unsqueeze(c[0], 2) : c[0];
  const int64_t images = c[1].extent(0);
  const int64_t count = c[1].extent(1);
  const int64_t classes = c[1].extent(2);
  const bool shared = given.extent(2) == 1;
  require(c[1].size() == images * count * classes && c[1].size() > 0 &&
              given.shape() == Shape{images, count, shared ? 1 : classes, 4},
          "the boxes {} do not fit the scores {}", c[0].type(), c[1].type());
  Emitter& emitter = c.emitter();
  const Operand corners = ordered_corners(given, c.flag("box_coding"));
  Operand scores = reshape(c[1], {images, count, classes});
  if (c.flag("score_activation")) scores = unary(op::Unary::kSigmoid, scores);
  if (background >= 0) {
    const Operand ids = iota(emitter, classes);
    scores = select(equal(ids, like(ids, static_cast<double>(background))),
                    like(scores, kLowestScore), scores);
  }

  // A pair of a box and a class has the number box x classes + class.
  const int64_t pairs = count * classes;
  const Operand by_pair = reshape(scores, {images, pairs});
  nms.limit = std::min(limit, across_classes ? pairs : count);
  Operands kept;
  if (across_classes) {
    kept = emitter.emit(nms,
                        {reshape(expand(corners, {images, count, classes, 4}), {images, pairs, 4}),
                         unsqueeze(by_pair, 1)});
  } else {
    const int64_t sets = shared ? images : images * classes;
    kept = emitter.emit(nms,
                        {reshape(transpose(corners, {0, 2, 1, 3}), {sets, count, 4}),
                         reshape(transpose_matrices(scores), {sets, shared ? classes : 1, count})});
    kept[0] = reshape(kept[0], {images, classes, nms.limit}) * static_cast<double>(classes) +
              unsqueeze(iota(emitter, classes), 1);
  }
  const Operand numbers = flatten(kept[0], 1);
  const Operand is_kept =
      reshape(less(iota(emitter, nms.limit), unsqueeze(kept[1], 2)), numbers.shape());
  const Operand ranked =
      select(is_kept, emit(op::GatherElements{1}, {by_pair, numbers}), like(scores, kLowestScore));
  const int64_t rows = std::min(limit, numbers.extent(1));
  const Operands best = emitter.emit(op::TopK{1, rows}, {ranked});
  const Operand chosen = emit(op::GatherElements{1}, {numbers, best[1]});
  const Operand is_row = emit(op::GatherElements{1}, {is_kept, best[1]});
  const Operand boxes =
      emit(op::GatherElements{1},
           {reshape(corners, {images, shared ? count : pairs, 4}),
            expand(unsqueeze(shared ? quotient(chosen, classes) : chosen, 2), {images, rows, 4})});
  const auto padded = [&](const Operand& x) {
    return pad(select(x.rank() == 3 ? unsqueeze(is_row, 2) : is_row, x, like(x, 0)), 1, 0,
               limit - rows);
  };
  return c.set_outputs({reduce(op::Reduce::kSum, cast(is_row, DType::kI32), {1}), padded(boxes),
                        padded(best[0]), padded(cast(modulo(chosen, classes), DType::kI32))});
}

Operand roi_align(Context& c) {
  if (c.choice("mode", {"avg", "max"}) != 0) unsupported("the mode 'max'");
  const int mapping =
      c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const op::RoiAlign align{
      .size = {bounded(c.integer("output_height", 1), "output_height", 1),
               bounded(c.integer("output_width", 1), "output_width", 1)},
      .samples = bounded(std::max<int64_t>(c.integer("sampling_ratio", 0), 0), "sampling_ratio", 0),
      // Before opset 16 there was no such attribute, and no shift.
      .half_pixel = mapping == 0 && (c.opset() >= 16 || c.has("coordinate_transformation_mode")),
      .scales = {c.real("spatial_scale", 1)}};
  require(c[0].rank() == 4 && c[1].rank() == 2 && c[2].rank() == 1,
          "the boxes {} and their images {} do not fit {}", c[1].type(), c[2].type(), c[0].type());
  if (c[0].is_counted() || uncounted(c[1], 0).is_counted()) throw NotConstant{};
  const Extent count = c[1].extents()[0];
  const Operand images = cast(c[2], DType::kI64);
  const bool is_counted = c[1].is_counted() || images.is_counted();
  const Operand sources = is_counted ? masked(with_extent(images, 0, count), {0}, -1) : images;
  const Operand cut = emit(align, {uncounted(c[1]), sources, channels_last(c[0])});
  return with_extent(channels_first(cut), 0, count);
}

}  // namespace

OperatorTable selection_operators() {
  return {
      {"Compress", compress},
      {"EfficientNMS_TRT", efficient_nms},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"RoiAlign", roi_align},
      {"TRT.EfficientNMS_TRT", efficient_nms},
  };
}

}  // namespace besra::lowering
