#pragma once

// How much two boxes overlap, for the host and for GPU kernels alike.

#include "core/iou.hpp"
#include "detect/decoding.hpp"

namespace besra {

/// What NMS compares with the IoU threshold.
enum class Overlap {
  kIou,
  kIouInclusive,  ///< Sizes count both end pixels: x2 - x1 + 1.
  kDiou,          ///< IoU - (centre distance / enclosing diagonal)^(2 beta).
  kPolygon,       ///< Exact IoU of rotated boxes.
  /// Rotated boxes as Gaussians. Under this measure a box that NMS drops still drops worse ones.
  kProbabilistic,
  kIouInclusiveInSource,  ///< As kIouInclusive, where the pixel is one of the source image.
};

struct OverlapRule {
  Overlap measure = Overlap::kIou;
  float diou_beta = 0.6F;
  /// The picture's width over its height: kDiou measures distances in fractions of the picture.
  float aspect = 1;
  /// The size of a pixel of the source, in the boxes' units.
  float pixel_x = 1;
  float pixel_y = 1;
};

BESRA_ANYWHERE float positive(float x) { return x > 0 ? x : 0; }

BESRA_ANYWHERE float distance_iou(const Outline& a, const Outline& b, float beta, float aspect) {
  const float iou = upright_iou(a, b);
  if (iou == 0) return 0;
  const float dx = (a.x1 + a.x2 - b.x1 - b.x2) / 2;
  const float dy = (a.y1 + a.y2 - b.y1 - b.y2) / 2 * aspect;
  const float width = fmaxf(a.x2, b.x2) - fminf(a.x1, b.x1);
  const float height = (fmaxf(a.y2, b.y2) - fminf(a.y1, b.y1)) * aspect;
  return iou - powf((dx * dx + dy * dy) / (width * width + height * height), beta);
}

/// A convex polygon that is cut down, one side of an upright box at a time.
struct ClippedPolygon {
  static constexpr int kCapacity = 10;  // Eight, and room for rounding.
  float x[kCapacity];
  float y[kCapacity];
  int size;

  /// The part where x <= limit, turned by a quarter so that the next side is on the right.
  BESRA_ANYWHERE ClippedPolygon cut_and_turned(float limit) const {
    ClippedPolygon result;
    result.size = 0;
    for (int i = 0, before = size - 1; i < size; before = i++) {
      const bool inside = x[i] <= limit;
      if (inside != (x[before] <= limit)) {
        const float along = (limit - x[before]) / (x[i] - x[before]);
        result.add(y[before] + along * (y[i] - y[before]), -limit);
      }
      if (inside) result.add(y[i], -x[i]);
    }
    return result;
  }

  BESRA_ANYWHERE void add(float new_x, float new_y) {
    if (size == kCapacity) return;
    x[size] = new_x;
    y[size++] = new_y;
  }

  BESRA_ANYWHERE float area() const {
    float twice = 0;
    for (int i = 0, before = size - 1; i < size; before = i++) {
      twice += x[before] * y[i] - x[i] * y[before];
    }
    return fabsf(twice) / 2;
  }
};

/// Works in the frame of `a`, where its sides are upright and the numbers are small.
BESRA_ANYWHERE float polygon_iou(const Outline& a, const Outline& b) {
  const float a_width = positive(a.x2 - a.x1);
  const float a_height = positive(a.y2 - a.y1);
  const float b_width = positive(b.x2 - b.x1);
  const float b_height = positive(b.y2 - b.y1);
  const float dx = (b.x1 + b.x2 - a.x1 - a.x2) / 2;
  const float dy = (b.y1 + b.y2 - a.y1 - a.y2) / 2;
  const float center_x = dx * cosf(a.angle) + dy * sinf(a.angle);
  const float center_y = dy * cosf(a.angle) - dx * sinf(a.angle);
  const float cosine = cosf(b.angle - a.angle);
  const float sine = sinf(b.angle - a.angle);

  ClippedPolygon polygon;
  polygon.size = 0;
  for (int corner = 0; corner < 4; ++corner) {
    const float x = (corner == 1 || corner == 2 ? b_width : -b_width) / 2;
    const float y = (corner >= 2 ? b_height : -b_height) / 2;
    polygon.add(center_x + x * cosine - y * sine, center_y + x * sine + y * cosine);
  }
  for (int side = 0; side < 4; ++side) {
    polygon = polygon.cut_and_turned((side % 2 == 0 ? a_width : a_height) / 2);
  }
  const float area_a = a_width * a_height;
  const float area_b = b_width * b_height;
  return over_union(fminf(polygon.area(), fminf(area_a, area_b)), area_a, area_b);
}

/// The covariance of points spread evenly over a box.
struct Covariance {
  float xx, yy, xy;
  float determinant;
};

BESRA_ANYWHERE Covariance covariance_of(const Outline& box) {
  const float along = (box.x2 - box.x1) * (box.x2 - box.x1) / 12;
  const float across = (box.y2 - box.y1) * (box.y2 - box.y1) / 12;
  const float c = cosf(box.angle);
  const float s = sinf(box.angle);
  return {along * c * c + across * s * s, along * s * s + across * c * c, (along - across) * c * s,
          along * across};
}

/// One minus the Hellinger distance of the two Gaussians.
BESRA_ANYWHERE float probabilistic_iou(const Outline& a, const Outline& b) {
  const Covariance p = covariance_of(a);
  const Covariance q = covariance_of(b);
  const float xx = p.xx + q.xx;
  const float yy = p.yy + q.yy;
  const float xy = p.xy + q.xy;
  const float joint = xx * yy - xy * xy;
  const float apart = 4 * sqrtf(p.determinant) * sqrtf(q.determinant);
  if (!(joint > 0 && apart > 0)) return 0;
  const float dx = (a.x1 + a.x2 - b.x1 - b.x2) / 2;
  const float dy = (a.y1 + a.y2 - b.y1 - b.y2) / 2;
  const float bhattacharyya =
      (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (4 * joint) + logf(joint / apart) / 2;
  return 1 - sqrtf(1 - expf(-positive(bhattacharyya)));
}

BESRA_ANYWHERE float overlap_of(const OverlapRule& rule, const Outline& a, const Outline& b) {
  switch (rule.measure) {
    case Overlap::kIouInclusive:
      return upright_iou(a, b, 1.0F, 1.0F);
    case Overlap::kIouInclusiveInSource:
      return upright_iou(a, b, rule.pixel_x, rule.pixel_y);
    case Overlap::kDiou:
      return distance_iou(a, b, rule.diou_beta, rule.aspect);
    case Overlap::kPolygon:
      return polygon_iou(a, b);
    case Overlap::kProbabilistic:
      return probabilistic_iou(a, b);
    default:
      return upright_iou(a, b);
  }
}

/// The upright box around a turned one.
BESRA_ANYWHERE Outline bounds_of(const Outline& box) {
  if (box.angle == 0) return box;
  const float c = fabsf(cosf(box.angle));
  const float s = fabsf(sinf(box.angle));
  const float width = positive(box.x2 - box.x1);
  const float height = positive(box.y2 - box.y1);
  const float half_width = (width * c + height * s) / 2;
  const float half_height = (width * s + height * c) / 2;
  const float x = (box.x1 + box.x2) / 2;
  const float y = (box.y1 + box.y2) / 2;
  return {x - half_width, y - half_height, x + half_width, y + half_height, 0};
}

}  // namespace besra
