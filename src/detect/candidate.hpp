#pragma once

// The arithmetic of one candidate, for the host and for GPU kernels alike. `read(output, index)`
// gives an element of one of the image's outputs as a float.

#include "detect/decoding.hpp"

namespace besra {

/// Reads outputs that lie in memory as f32.
struct FloatOutputs {
  const float* const* outputs;
  BESRA_ANYWHERE float operator()(int output, int index) const { return outputs[output][index]; }
};

constexpr float kHugeFloat = 3e38F;

BESRA_ANYWHERE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

BESRA_ANYWHERE float squashed(Field::Squash squash, float raw) {
  return squash == Field::kSigmoid ? sigmoid(raw) : raw;
}

/// A raw class or objectness value must be above this for a score above `threshold`. It errs on the
/// low side, so that rounding loses nothing. Under a softmax it bounds the value's lead over any
/// other channel.
BESRA_ANYWHERE float raw_threshold(const Level& level, const Field& field, float threshold) {
  const float least = (level.root_score ? threshold * threshold : threshold) * 0.9999F;
  if (least <= 0) return -kHugeFloat;
  if (field.squash == Field::kAsIs) return least;
  return least >= 1 ? kHugeFloat : logf(least / (1 - least)) - 1e-3F;
}

/// Turns a candidate's raw class values into scores.
struct Scorer {
  Field::Squash squash = Field::kAsIs;
  bool root = false;
  float factor = 1;
  float largest = 0;  ///< Of a softmax.

  BESRA_ANYWHERE float operator()(float raw) const {
    const float score =
        factor * (squash == Field::kSoftmax ? expf(raw - largest) : squashed(squash, raw));
    return root ? sqrtf(score) : score;
  }
};

/// Whether all five numbers are small enough for areas to be finite. A NaN is not.
BESRA_ANYWHERE bool is_finite(const Outline& box) {
  return fabsf(box.x1) + fabsf(box.y1) + fabsf(box.x2) + fabsf(box.y2) + fabsf(box.angle) < 1e18F;
}

/// What the candidates of one level must pass.
struct Thresholds {
  const float* scores;  ///< By class id.
  int classes;
  float class_cut;  ///< The raw_threshold() of the level's classes, for the lowest of the scores.
  bool multi_label;
};

/// A team is `size` threads that share out a candidate's class channels. This is the team of one.
struct Alone {
  static constexpr int lane = 0;
  static constexpr int size = 1;

  /// Combines the members' values, and gives each of them the result.
  template <class T, class Combine>
  BESRA_ANYWHERE T reduce(T own, const Combine& /*combine*/) const {
    return own;
  }
};

/// One candidate of a level.
template <class Read>
class CandidateReader {
 public:
  /// `priors` is the whole table of the decoding.
  BESRA_ANYWHERE CandidateReader(const Level& level, const Prior* priors, const Read& read,
                                 int index)
      : level_(level),
        priors_(priors),
        read_(read),
        anchor_(index % level.anchors),
        cell_(index / level.anchors) {}

  BESRA_ANYWHERE float raw(const Field& field, int channel) const {
    return read_(field.output, field.at(anchor_, cell_, channel));
  }
  BESRA_ANYWHERE float value(const Field& field, int channel) const {
    return squashed(field.squash, raw(field, channel));
  }

  /// False for the rows past the level's count.
  BESRA_ANYWHERE bool is_counted() const {
    return !level_.count.exists() || static_cast<float>(cell_ * level_.anchors + anchor_) <
                                         read_(level_.count.output, level_.count.offset);
  }

  /// The first of the channels with the largest value; -1 if none is a number.
  template <class Team = Alone>
  BESRA_ANYWHERE int best_channel(const Team& team = {}) const {
    int best = -1;
    float largest = -kHugeFloat;
    for (int channel = team.lane; channel < level_.class_channels; channel += team.size) {
      const float x = raw(level_.classes, channel);
      if (x > largest && channel != level_.background) {
        largest = x;
        best = channel;
      }
    }
    if (largest != largest_in(team, largest)) best = -1;
    return team.reduce(best, [](int a, int b) { return a < 0 || (b >= 0 && b < a) ? b : a; });
  }

  /// Negative if the channel stands for no class.
  BESRA_ANYWHERE int class_id(int channel) const {
    if (!level_.class_ids.exists()) return channel == level_.background ? -1 : channel;
    const float id = raw(level_.class_ids, 0);
    return id > -0.5F && id < 1e9F ? static_cast<int>(rintf(id)) : -1;
  }

  /// The score of a channel is scorer()(raw(level.classes, channel)).
  template <class Team = Alone>
  BESRA_ANYWHERE Scorer scorer(const Team& team = {}) const {
    Scorer scorer;
    scorer.squash = level_.classes.squash;
    scorer.root = level_.root_score;
    if (level_.objectness.exists()) scorer.factor = value(level_.objectness, 0);
    if (level_.uncertainties.exists()) {
      float sum = 0;
      for (int i = 0; i < 4; ++i) sum += value(level_.uncertainties, i);
      scorer.factor *= 1 - sum / 4;
    }
    if (scorer.squash == Field::kSoftmax) {
      float largest = -kHugeFloat;
      for (int i = team.lane; i < level_.class_channels; i += team.size) {
        largest = fmaxf(largest, raw(level_.classes, i));
      }
      scorer.largest = largest_in(team, largest);
      float sum = 0;
      for (int i = team.lane; i < level_.class_channels; i += team.size) {
        sum += expf(raw(level_.classes, i) - scorer.largest);
      }
      scorer.factor /= team.reduce(sum, [](float a, float b) { return a + b; });
    }
    return scorer;
  }

  BESRA_ANYWHERE float angle() const {
    if (!level_.angles.exists()) return 0;
    const AngleCoding& coding = level_.angle_coding;
    if (coding.sine_cosine) return atan2f(raw(level_.angles, 0), raw(level_.angles, 1));
    return coding.scale * value(level_.angles, 0) + coding.shift;
  }

  /// One of the four numbers that make the box.
  BESRA_ANYWHERE float box_value(int which) const {
    const bool is_size = level_.box_coding.form == BoxCoding::kCenterSize && which >= 2;
    return is_size ? growth(which) : coordinate(which);
  }

  /// Drop the candidate unless is_finite() holds for this.
  BESRA_ANYWHERE Outline outline() const {
    if (!level_.boxes.exists()) return {};
    return outline_from({box_value(0), box_value(1), box_value(2), box_value(3)});
  }

  BESRA_ANYWHERE Outline outline_from(const float (&values)[4]) const {
    const BoxCoding& coding = level_.box_coding;
    Outline box = coding.form == BoxCoding::kCenterSize  ? from_center_and_size(values)
                  : coding.form == BoxCoding::kDistances ? from_distances(values)
                                                         : from_corners(values);
    box.x2 -= coding.far_inset;
    box.y2 -= coding.far_inset;
    if (coding.clip_x > 0) {
      // Unlike fmaxf, these comparisons let a NaN through to is_finite().
      if (box.x1 < 0) box.x1 = 0;
      if (box.y1 < 0) box.y1 = 0;
      if (box.x2 > coding.clip_x) box.x2 = coding.clip_x;
      if (box.y2 > coding.clip_y) box.y2 = coding.clip_y;
    }
    return box;
  }

  /// Calls pass(score, class id, channel) for each class that passes, on one member of the team.
  template <class Team, class Pass>
  BESRA_ANYWHERE void find_classes(const Thresholds& thresholds, const Team& team,
                                   const Pass& pass) const {
    if (!is_counted()) return;
    const int first = thresholds.multi_label ? 0 : best_channel(team);
    if (first < 0) return;
    const int end = thresholds.multi_label ? level_.class_channels : first + 1;
    const Scorer score_of = scorer(team);
    for (int channel = first + team.lane; channel < end; channel += team.size) {
      try_class(thresholds, score_of, channel, pass);
    }
  }

  /// The same for one channel of a candidate that is_counted(), with its scorer().
  template <class Pass>
  BESRA_ANYWHERE void try_class(const Thresholds& thresholds, const Scorer& score_of, int channel,
                                const Pass& pass) const {
    const float x = raw(level_.classes, channel);
    if (!(x > (score_of.squash == Field::kSoftmax ? -kHugeFloat : thresholds.class_cut))) return;
    const int id = class_id(channel);
    if (id < 0 || id >= thresholds.classes) return;
    const float score = score_of(x);
    if (score > thresholds.scores[id] && score < kHugeFloat) pass(score, id, channel);
  }

  /// Calls pass(outline, score, class id, channel) for each class that passes, if the box is
  /// finite.
  template <class Pass>
  BESRA_ANYWHERE void examine(const Thresholds& thresholds, const Pass& pass) const {
    Outline box;
    bool has_box = false;
    find_classes(thresholds, Alone{}, [&](float score, int id, int channel) {
      if (!has_box) box = outline();
      has_box = true;
      if (is_finite(box)) pass(box, score, id, channel);
    });
  }

  /// Writes the x, y and score of keypoint `k`.
  BESRA_ANYWHERE void read_keypoint(int k, float* point) const {
    const KeypointCoding& coding = level_.keypoint_coding;
    const Field& field = level_.keypoints;
    const Prior p = prior();
    const int first = k * coding.values;
    point[0] = p.x + (coding.scale * raw(field, first) + coding.shift) * p.unit_x;
    point[1] = p.y + (coding.scale * raw(field, first + 1) + coding.shift) * p.unit_y;
    point[2] = coding.values > 2 ? value(field, first + 2) : 1;
  }

  BESRA_ANYWHERE float mask_value(int channel) const { return value(level_.mask_weights, channel); }

  /// Writes level.extras() floats: the keypoints, then the mask's values.
  BESRA_ANYWHERE void read_extras(float* extras) const {
    for (int k = 0; k < level_.keypoint_coding.count; ++k, extras += 3) read_keypoint(k, extras);
    for (int i = 0; i < level_.mask_channels; ++i) extras[i] = mask_value(i);
  }

 private:
  BESRA_ANYWHERE Prior prior() const {
    const int row = cell_ / level_.columns;
    Prior p = priors_[level_.first_prior + anchor_];
    p.x += static_cast<float>(cell_ - row * level_.columns) * level_.stride_x;
    p.y += static_cast<float>(row) * level_.stride_y;
    return p;
  }

  template <class Team>
  BESRA_ANYWHERE static float largest_in(const Team& team, float own) {
    return team.reduce(own, [](float a, float b) { return fmaxf(a, b); });
  }

  BESRA_ANYWHERE float largest_of(const Field& field, int first, int count) const {
    float largest = -kHugeFloat;
    for (int i = 0; i < count; ++i) largest = fmaxf(largest, raw(field, first + i));
    return largest;
  }

  BESRA_ANYWHERE int slot(int which) const { return level_.box_coding.y_first ? which ^ 1 : which; }

  BESRA_ANYWHERE float coordinate(int which) const {
    const int bins = level_.box_coding.bins;
    if (bins == 1) return value(level_.boxes, slot(which));
    const int first = slot(which) * bins;
    const float largest = largest_of(level_.boxes, first, bins);
    float sum = 0;
    float moment = 0;
    for (int i = 0; i < bins; ++i) {
      const float weight = expf(raw(level_.boxes, first + i) - largest);
      sum += weight;
      moment += weight * static_cast<float>(i);
    }
    return moment / sum;
  }

  BESRA_ANYWHERE float growth(int which) const {
    const BoxCoding& coding = level_.box_coding;
    if (coding.growth == BoxCoding::kExponential) {
      const float exponent = coding.exponent_scale * raw(level_.boxes, slot(which));
      return expf(exponent > coding.exponent_limit ? coding.exponent_limit : exponent);
    }
    const float t = coordinate(which);
    return coding.growth == BoxCoding::kSquare ? t * t : t;
  }

  BESRA_ANYWHERE Outline from_corners(const float (&values)[4]) const {
    const Prior p = prior();
    return {p.x + values[0] * p.unit_x, p.y + values[1] * p.unit_y, p.x + values[2] * p.unit_x,
            p.y + values[3] * p.unit_y, angle()};
  }

  BESRA_ANYWHERE Outline from_center_and_size(const float (&values)[4]) const {
    const Prior p = prior();
    const float x = p.x + values[0] * p.unit_x;
    const float y = p.y + values[1] * p.unit_y;
    const float width = p.width * values[2];
    const float height = p.height * values[3];
    const float before = level_.box_coding.pivot;
    const float after = 1 - before;
    return {x - before * width, y - before * height, x + after * width, y + after * height,
            angle()};
  }

  BESRA_ANYWHERE Outline from_distances(const float (&values)[4]) const {
    Prior p = prior();
    const float left = values[0] * p.unit_x;
    const float top = values[1] * p.unit_y;
    const float right = values[2] * p.unit_x;
    const float bottom = values[3] * p.unit_y;
    const float turn = angle();
    if (turn != 0) {
      const float dx = (right - left) / 2;
      const float dy = (bottom - top) / 2;
      p.x += dx * cosf(turn) - dy * sinf(turn) - dx;
      p.y += dx * sinf(turn) + dy * cosf(turn) - dy;
    }
    return {p.x - left, p.y - top, p.x + right, p.y + bottom, turn};
  }

  const Level& level_;
  const Prior* priors_;
  const Read& read_;
  int anchor_;
  int cell_;
};

}  // namespace besra
