// Operators that choose elements by their values. They need the data, so they run in the tail.
#include <cmath>
#include <limits>
#include <numeric>

#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

Ints true_places(const Operand& x) {
  const Tensor flags = constant_of(x).to(DType::kBool);
  const std::span<bool> values = flags.values<bool>();
  Ints places;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i]) places.push_back(i);
  }
  return places;
}

Operand non_zero(Context& c) {
  const Ints places = true_places(c[0]);
  const Shape& shape = c[0].shape();
  const Shape strides = dense_strides(shape);
  const Tensor result = c.emitter().allocate(DType::kI64, {c[0].rank(), std::ssize(places)});
  int64_t* index = result.values<int64_t>().data();
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    for (const int64_t place : places) *index++ = place / strides[axis] % shape[axis];
  }
  return c.make(result);
}

Operand compress(Context& c) {
  const Operand x = c.has("axis") ? c[0] : reshape(c[0], {c[0].size()});
  const int axis = c.axis(x.rank(), 0);
  const Ints places = true_places(c[1]);
  require(places.empty() || places.back() < x.extent(axis), "the condition {} does not fit {}",
          c[1].type(), x.type());
  return emit(op::Gather{axis}, {x, c.make(make_vector(places))});
}

struct Box {
  float x1, y1, x2, y2;

  static Box from_corners(const float* v) {
    return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
  }
  static Box from_centre(const float* v) {
    return {v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2};
  }
  float area() const { return (x2 - x1) * (y2 - y1); }
};

float overlap(const Box& a, const Box& b) {
  const Box both{std::max(a.x1, b.x1), std::max(a.y1, b.y1), std::min(a.x2, b.x2),
                 std::min(a.y2, b.y2)};
  if (both.x2 <= both.x1 || both.y2 <= both.y1) return 0;
  return both.area() / (a.area() + b.area() - both.area());
}

struct Candidate {
  Box box;
  float score;
  int64_t index;
  int64_t class_id;
};

/// Keeps, best first, up to `limit` candidates that no better one overlaps by more than `iou`.
std::vector<Candidate> suppress(Emitter& emitter, std::vector<Candidate> candidates, float iou,
                                int64_t limit, bool across_classes) {
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  std::vector<Candidate> kept;
  for (const Candidate& candidate : candidates) {
    if (std::ssize(kept) >= limit) break;
    emitter.spend(static_cast<double>(kept.size()));
    const auto hides = [&](const Candidate& better) {
      return (across_classes || better.class_id == candidate.class_id) &&
             overlap(better.box, candidate.box) > iou;
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
  }
  return kept;
}

Operand non_max_suppression(Context& c) {
  const auto decode = c.flag("center_point_box") ? Box::from_centre : Box::from_corners;
  require(c[1].rank() == 3 && c[0].shape() == Shape{c[1].extent(0), c[1].extent(2), 4},
          "the boxes {} do not fit the scores {}", c[0].type(), c[1].type());
  const float* boxes = c.constant(0).values<float>().data();
  const float* score = c.constant(1).values<float>().data();
  const int64_t limit = c.has(2) ? c.constant_int(2) : 0;
  const auto iou = static_cast<float>(c.has(3) ? c.constant_real(3) : 0);
  const double threshold = c.has(4) ? c.constant_real(4) : -std::numeric_limits<double>::infinity();

  const int64_t count = c[1].extent(2);
  Ints selected;
  for (int64_t image = 0; count > 0 && image < c[1].extent(0); ++image, boxes += 4 * count) {
    for (int64_t class_id = 0; class_id < c[1].extent(1); ++class_id) {
      std::vector<Candidate> candidates;
      for (int64_t i = 0; i < count; ++i, ++score) {
        if (*score > threshold) candidates.push_back({decode(boxes + 4 * i), *score, i, class_id});
      }
      for (const Candidate& kept : suppress(c.emitter(), std::move(candidates), iou, limit, true)) {
        selected.insert(selected.end(), {image, class_id, kept.index});
      }
    }
  }
  return c.make(make_tensor({std::ssize(selected) / 3, 3}, selected));
}

/// TensorRT's plug-in. It gives a count, and boxes, scores and classes padded with zeros.
Operand efficient_nms(Context& c) {
  c.ignore({"plugin_version", "plugin_namespace"});
  if (c.has(2)) unsupported("an input of anchors");
  const float threshold = c.real("score_threshold");
  const float iou = c.real("iou_threshold");
  const int64_t limit = bounded(c.integer("max_output_boxes"), "max_output_boxes", 1);
  const int64_t background = c.integer("background_class", -1);
  const bool across_classes = c.flag("class_agnostic");
  const bool from_logits = c.flag("score_activation");
  const auto decode = c.flag("box_coding") ? Box::from_centre : Box::from_corners;

  const Operand boxes = c[0].rank() == 3 ? unsqueeze(c[0], 2) : c[0];
  const int64_t images = c[1].extent(0);
  const int64_t count = c[1].extent(1);
  const int64_t classes = c[1].extent(2);
  const bool shared = boxes.extent(2) == 1;
  require(c[1].size() == images * count * classes && c[0].rank() <= 4 &&
              boxes.shape() == Shape{images, count, shared ? 1 : classes, 4},
          "the boxes {} do not fit the scores {}", c[0].type(), c[1].type());
  const float* coordinates = c.constant(0).values<float>().data();
  const float* scores = c.constant(1).values<float>().data();

  Emitter& emitter = c.emitter();
  const Tensor out_counts = emitter.allocate(DType::kI32, {images, 1});
  const Tensor out_boxes = emitter.allocate(DType::kF32, {images, limit, 4});
  const Tensor out_scores = emitter.allocate(DType::kF32, {images, limit});
  const Tensor out_classes = emitter.allocate(DType::kI32, {images, limit});
  for (int64_t image = 0; image < images; ++image) {
    std::vector<Candidate> candidates;
    for (int64_t i = image * count * classes; i < (image + 1) * count * classes; ++i) {
      const float score = from_logits ? 1 / (1 + std::exp(-scores[i])) : scores[i];
      if (!(score >= threshold) || i % classes == background) continue;
      candidates.push_back(
          {decode(coordinates + 4 * (shared ? i / classes : i)), score, i, i % classes});
    }
    int64_t row = image * limit;
    for (const Candidate& kept :
         suppress(emitter, std::move(candidates), iou, limit, across_classes)) {
      std::ranges::copy(std::array{kept.box.x1, kept.box.y1, kept.box.x2, kept.box.y2},
                        &out_boxes.values<float>()[4 * row]);
      out_scores.values<float>()[row] = kept.score;
      out_classes.values<int>()[row++] = static_cast<int>(kept.class_id);
      ++out_counts.values<int>()[image];
    }
  }
  return c.set_outputs(
      {c.make(out_counts), c.make(out_boxes), c.make(out_scores), c.make(out_classes)});
}

}  // namespace

OperatorTable selection_operators() {
  return {
      {"Compress", compress},
      {"EfficientNMS_TRT", efficient_nms},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"TRT.EfficientNMS_TRT", efficient_nms},
  };
}

}  // namespace besra::lowering
