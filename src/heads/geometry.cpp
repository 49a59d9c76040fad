#include "heads/geometry.hpp"

#include "heads/table.hpp"

namespace besra::heads {
namespace {

class GeometryFit {
 public:
  GeometryFit(const Tracer& tracer, const AnchoredLevel& own)
      : tracer_(tracer), own_(own.level), units_(own.priors.front()), level_(own.level) {}

  std::optional<AnchoredLevel> fit() {
    sizing_ = sizing_of(extent(0, 0, 0).size);
    if (sizing_ == Sizing::kOther || !fit_boxes() || !fit_angles()) return std::nullopt;
    fit_priors();
    if (!fit_keypoints()) return std::nullopt;
    return AnchoredLevel{level_, priors_};
  }

 private:
  /// One axis of a box, in pixels.
  struct Extent {
    Formula center;
    Formula size;
  };

  Formula formula(const Field& field, int anchor, int cell, int channel) const {
    return tracer_.formula({field.output, field.at(anchor, cell, channel)});
  }

  const Extent& extent(int anchor, int cell, int axis) {
    const auto [entry, is_new] = extents_.try_emplace({anchor, cell, axis});
    if (!is_new) return entry->second;
    const BoxCoding& coding = own_.box_coding;
    const int slot = coding.y_first ? 1 - axis : axis;
    const double unit = axis == 0 ? units_.unit_x : units_.unit_y;
    const Formula first = formula(own_.boxes, anchor, cell, slot) * unit;
    const Formula second = formula(own_.boxes, anchor, cell, slot + 2) * unit;
    return entry->second = coding.form == BoxCoding::kCorners
                               ? Extent{(first + second) * 0.5, second - first}
                               : Extent{first + second * (0.5 - coding.pivot), second};
  }

  /// The term of a box's value t0 to t3.
  std::optional<std::pair<Atom, double>> term(int anchor, int cell, int which) {
    const Extent& along = extent(anchor, cell, which % 2);
    const Formula& holder = sizing_ == Sizing::kDistances || which >= 2 ? along.size : along.center;
    if (holder.is_constant()) return std::nullopt;
    const auto& [product, coefficient] =
        which >= 2 ? *holder.terms().rbegin() : *holder.terms().upper_bound({});
    return std::pair(product.front(), coefficient);
  }

  bool fit_boxes() {
    const auto field = fit_field(own_, 4, [&](int anchor, int cell, int which) {
      const auto found = term(anchor, cell, which);
      return found ? std::optional(found->first.element) : std::nullopt;
    });
    const auto first = term(0, 0, 0);
    if (!field || !first) return false;
    const int bins =
        first->first.kind == Atom::kMeanIndex ? static_cast<int>(first->first.count) : 1;
    level_.boxes = *field;
    level_.boxes.channel_stride /= bins;
    if (first->first.kind == Atom::kSigmoid) level_.boxes.squash = Field::kSigmoid;
    level_.box_coding = {
        .form = sizing_ == Sizing::kDistances ? BoxCoding::kDistances : BoxCoding::kCenterSize,
        .growth = sizing_ == Sizing::kSquared ? BoxCoding::kSquare : BoxCoding::kExponential,
        .bins = bins};
    return true;
  }

  void fit_priors() {
    const auto origin = [&](int anchor, int cell, int axis) {
      return static_cast<float>(extent(anchor, cell, axis).center.constant());
    };
    const auto stride = [&](int cells, int axis) {
      return (origin(0, own_.rows * own_.columns - 1, axis) - origin(0, 0, axis)) /
             static_cast<float>(std::max(cells - 1, 1));
    };
    level_.stride_x = stride(own_.columns, 0);
    level_.stride_y = stride(own_.rows, 1);
    for (int anchor = 0; anchor < own_.anchors; ++anchor) {
      const auto factor = [&](int which) {
        const auto found = term(anchor, 0, which);
        return found ? static_cast<float>(found->second) : 0;
      };
      priors_.push_back(
          {origin(anchor, 0, 0), origin(anchor, 0, 1), factor(0), factor(1), factor(2), factor(3)});
    }
  }

  /// The field of channels that each are a linear function of one atom.
  std::optional<Field> linear_field(const Field& own, int channels) const {
    return fit_field(own_, channels, [&](int anchor, int cell, int channel) {
      const Formula whole = formula(own, anchor, cell, channel);
      const auto* only = whole.only_term();
      return only != nullptr ? std::optional(only->first.front().element) : std::nullopt;
    });
  }

  bool fit_angles() {
    if (!own_.angles.exists()) return true;
    const auto field = linear_field(own_.angles, 1);
    if (!field) return false;
    const Formula angle = formula(own_.angles, 0, 0, 0);
    level_.angles = *field;
    if (angle.is_squashed()) level_.angles.squash = Field::kSigmoid;
    level_.angle_coding = {.scale = static_cast<float>(angle.weight()),
                           .shift = static_cast<float>(angle.constant())};
    return true;
  }

  bool fit_keypoints() {
    if (!own_.keypoints.exists()) return true;
    const auto field =
        linear_field(own_.keypoints, own_.keypoint_coding.count * own_.keypoint_coding.values);
    if (!field) return false;
    const Formula x =
        formula(own_.keypoints, 0, 0, 0) * (own_.keypoint_coding.scale * units_.unit_x);
    const Prior& prior = priors_.front();
    level_.keypoints = *field;
    level_.keypoints.squash = Field::kSigmoid;
    level_.keypoint_coding.scale = static_cast<float>(x.weight()) / prior.unit_x;
    level_.keypoint_coding.shift = (static_cast<float>(x.constant()) - prior.x) / prior.unit_x;
    return true;
  }

  const Tracer& tracer_;
  const Level& own_;
  Prior units_;
  Level level_;
  std::vector<Prior> priors_;
  Sizing sizing_ = Sizing::kOther;
  std::map<std::array<int, 3>, Extent> extents_;
};

}  // namespace

Sizing sizing_of(const Formula& size) {
  if (size.is_constant()) return Sizing::kOther;
  const Formula::Product& last = size.terms().rbegin()->first;
  const std::size_t terms = size.terms().size() - size.terms().count({});
  if (terms == 2 && last.size() == 1) return Sizing::kDistances;
  if (terms == 1 && last.size() == 2 && last[0] == last[1]) return Sizing::kSquared;
  if (terms == 1 && last[0].kind == Atom::kExp) return Sizing::kExponential;
  return Sizing::kOther;
}

std::optional<AnchoredLevel> guess_geometry(const Tracer& tracer, const AnchoredLevel& own) {
  return GeometryFit(tracer, own).fit();
}

}  // namespace besra::heads
