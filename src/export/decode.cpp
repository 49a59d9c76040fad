#include "export/decode.hpp"

#include <numeric>

#include "detect/exported_values.hpp"

namespace besra {
namespace {

struct Axis {
  int64_t extent;
  int64_t stride;
};
/// Cells, anchors and channels.
using Axes = std::array<Axis, 3>;

/// Slices and reshapes, which every runtime does well. Nothing if the axes do not nest.
std::optional<Term> view_of(const Term& output, int64_t size, int64_t offset, const Axes& axes) {
  Ints by_stride{0, 1, 2};
  std::ranges::stable_sort(by_stride, std::greater{}, [&](int64_t i) { return axes[i].stride; });
  Ints shape;
  Term x = output.reshape({size});
  const auto narrow = [&](int64_t first, int64_t length) {
    if (length != size) x = x.columns(first, first + length);
  };
  for (const int64_t i : by_stride) {
    const auto [extent, stride] = axes[i];
    shape.push_back(extent);
    if (extent == 1) continue;
    if (stride <= 0) return std::nullopt;
    const int64_t first = offset / stride * stride;
    if (first + extent * stride > size) return std::nullopt;
    narrow(first, extent * stride);
    Ints nested = shape;
    nested.push_back(stride);
    x = x.reshape(nested);
    offset -= first;
    size = stride;
  }
  narrow(offset, 1);
  Ints back(3);
  for (int place = 0; place < 3; ++place) back[by_stride[place]] = place;
  x = x.reshape(shape);
  return std::ranges::is_sorted(back) ? x : x.with(x.writer->transpose(x.name, back));
}

Term gathered(const Term& output, int64_t offset, const Axes& axes) {
  Writer& w = *output.writer;
  std::string places = w.integer(offset);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Ints steps(axes[i].extent);
    for (int64_t k = 0; k < axes[i].extent; ++k) steps[k] = k * axes[i].stride;
    Shape shape(axes.size(), 1);
    shape[i] = axes[i].extent;
    places = w.add("Add", {places, w.weight(make_tensor(shape, steps))});
  }
  return output.reshape({-1}).apply("Gather", {places});
}

Term squashed(Field::Squash squash, const Term& raw) {
  if (squash == Field::kSoftmax) return raw.with(raw.writer->softmax(raw.name, -1));
  return squash == Field::kSigmoid ? raw.apply("Sigmoid") : raw;
}

class Outputs {
 public:
  Outputs(Writer& writer, const Graph& graph, const Names& names)
      : writer_(writer), graph_(graph), names_(names) {}

  /// [cells, anchors, channels]
  Term read(const Field& field, int64_t cells, int64_t anchors, int64_t channels) const {
    const Axes axes{{{cells, field.cell_stride},
                     {anchors, field.anchor_stride},
                     {channels, field.channel_stride}}};
    const Term output{&writer_, names_[field.output]};
    const int64_t size = graph_.type(graph_.outputs()[field.output]).size();
    const std::optional<Term> view = view_of(output, size, field.offset, axes);
    return view ? *view : gathered(output, field.offset, axes);
  }

  Term constant(Shape shape, const std::vector<float>& values) const {
    return {&writer_, writer_.weight(make_tensor(std::move(shape), values))};
  }

  Term counting(Shape shape) const {
    std::vector<float> values(element_count(shape));
    std::iota(values.begin(), values.end(), 0.0F);
    return constant(std::move(shape), values);
  }

 private:
  Writer& writer_;
  const Graph& graph_;
  const Names& names_;
};

/// Each term is [cells, anchors, channels].
class LevelWriter {
 public:
  LevelWriter(const Outputs& outputs, const Level& level, const Decoding& decoding)
      : outputs_(outputs),
        level_(level),
        priors_(std::span(decoding.priors).subspan(level.first_prior, level.anchors)),
        cells_(int64_t{level.rows} * level.columns),
        classes_(decoding.classes) {}

  Term value(const Field& field, int channels) const {
    return squashed(field.squash, raw(field, channels));
  }

  Term scores() const {
    Term scores = value(level_.classes, level_.class_channels);
    if (level_.objectness.exists()) scores = scores * value(level_.objectness, 1);
    if (level_.uncertainties.exists())
      scores = scores * (value(level_.uncertainties, 4).sum(-1) * -0.25F + 1);
    if (level_.root_score) scores = scores.apply("Sqrt");
    if (level_.count.exists()) {
      const Term places = outputs_.counting({cells_, level_.anchors, 1});
      scores = scores.only_where(places.apply("Less", {outputs_.read(level_.count, 1, 1, 1).name}));
    }
    if (level_.class_ids.exists()) {
      const Term ids = raw(level_.class_ids, 1).apply("Round");
      return scores.only_where(ids.apply("Equal", {outputs_.counting({classes_}).name}));
    }
    if (level_.background >= 0) {
      std::vector<float> counts(level_.class_channels, 1);
      counts[level_.background] = 0;
      scores = scores * scores.constant(counts);
    }
    return level_.class_channels > classes_ ? scores.columns(0, classes_) : scores;
  }

  Term angles() const {
    const AngleCoding& coding = level_.angle_coding;
    if (!coding.sine_cosine) return value(level_.angles, 1) * coding.scale + coding.shift;
    // atan2, by the tangent of half the angle.
    const Term both = raw(level_.angles, 2);
    const Term length = (both * both).sum(-1).apply("Sqrt");
    return (both.columns(0, 1) / (length + both.columns(1, 2) + 1e-30F)).apply("Atan") * 2;
  }

  /// `angles` need not exist.
  Term boxes(const Term& angles) const {
    const BoxCoding& coding = level_.box_coding;
    const Term t = coordinates();
    const Term unit = per_anchor(&Prior::unit_x, &Prior::unit_y);
    const Term near = t.columns(0, 2) * unit;
    Term low;
    Term high;
    if (coding.form == BoxCoding::kCenterSize) {
      const Term size = growth(t) * per_anchor(&Prior::width, &Prior::height);
      low = origins() + near - size * coding.pivot;
      high = low + size;
    } else {
      const Term far = t.columns(2, 4) * unit;
      const bool measures_back = coding.form == BoxCoding::kDistances;
      Term origin = origins();
      if (measures_back && angles) origin = origin + turning_shift((far - near) * 0.5F, angles);
      low = measures_back ? origin - near : origin + near;
      high = origin + far;
    }
    high = high + -coding.far_inset;
    if (coding.clip_x > 0) {
      low = low.apply("Relu");
      high = high.apply("Min", {t.constant({coding.clip_x, coding.clip_y}).name});
    }
    return join({low, high}, -1);
  }

  /// [cells, anchors, keypoints, 3]
  Term keypoints() const {
    const auto [count, values, scale, shift] = level_.keypoint_coding;
    const int64_t anchors = level_.anchors;
    const Term t = raw(level_.keypoints, count * values).reshape({cells_, anchors, count, values});
    const Term unit = per_anchor(&Prior::unit_x, &Prior::unit_y).reshape({anchors, 1, 2});
    const Term places =
        origins().reshape({cells_, anchors, 1, 2}) + (t.columns(0, 2) * scale + shift) * unit;
    const Term scores =
        values > 2 ? squashed(level_.keypoints.squash, t.columns(2, 3)) : t.columns(0, 1) * 0 + 1;
    return join({places, scores}, -1);
  }

 private:
  Term raw(const Field& field, int channels) const {
    return outputs_.read(field, cells_, level_.anchors, channels);
  }

  Term per_anchor(float Prior::* x, float Prior::* y) const {
    std::vector<float> values;
    for (const Prior& prior : priors_) values.insert(values.end(), {prior.*x, prior.*y});
    return outputs_.constant({level_.anchors, 2}, values);
  }

  Term origins() const {
    std::vector<float> steps;
    for (int row = 0; row < level_.rows; ++row) {
      for (int column = 0; column < level_.columns; ++column) {
        steps.push_back(static_cast<float>(column) * level_.stride_x);
        steps.push_back(static_cast<float>(row) * level_.stride_y);
      }
    }
    return outputs_.constant({cells_, 1, 2}, steps) + per_anchor(&Prior::x, &Prior::y);
  }

  Term x_first(const Term& t) const {
    if (!level_.box_coding.y_first) return t;
    return t.with(t.writer->gather(t.name, t.writer->ints({1, 0, 3, 2}), -1));
  }

  Term coordinates() const {
    const int bins = level_.box_coding.bins;
    if (bins == 1) return x_first(value(level_.boxes, 4));
    const Term shares = squashed(
        Field::kSoftmax, raw(level_.boxes, 4 * bins).reshape({cells_, level_.anchors, 4, bins}));
    return x_first(
        (shares * outputs_.counting({bins})).sum(-1).reshape({cells_, level_.anchors, 4}));
  }

  Term growth(const Term& coordinates) const {
    const BoxCoding& coding = level_.box_coding;
    if (coding.growth == BoxCoding::kExponential) {
      const Term exponent = x_first(raw(level_.boxes, 4)).columns(2, 4) * coding.exponent_scale;
      return exponent.apply("Min", {exponent.constant({coding.exponent_limit}).name}).apply("Exp");
    }
    const Term t = coordinates.columns(2, 4);
    return coding.growth == BoxCoding::kSquare ? t * t : t;
  }

  /// How far a point at `offset` from the origin moves when it is turned about it.
  static Term turning_shift(const Term& offset, const Term& angles) {
    const Term across = join({offset.columns(1, 2) * -1, offset.columns(0, 1)}, -1);
    return offset * angles.apply("Cos") + across * angles.apply("Sin") - offset;
  }

  const Outputs& outputs_;
  const Level& level_;
  std::span<const Prior> priors_;
  int64_t cells_;
  int classes_;
};

}  // namespace

Decoded write_decoding(Writer& writer, const DetectionGraph& source, const Names& outputs,
                       bool names_levels, const Term& source_size) {
  const Decoding& decoding = source.decoding;
  require(!decoding.levels.empty(), ErrorCode::kUnsupported,
          "the network has its own decoding and NMS already: export it without --with-decoding, "
          "--with-nms and --with-preprocess");
  const Level& first = decoding.levels.at(0);
  require(first.boxes.exists(), ErrorCode::kUnsupported,
          "a classifier has no boxes to decode: export it without --with-decoding, --with-nms and "
          "--with-preprocess");
  writer.set_scope("decode");
  const Outputs values(writer, source.graph, outputs);
  require(decoding.roi_maps.kind == RoiMaps::kNone, ErrorCode::kUnsupported,
          "the masks and keypoints of a two-stage detector cannot be exported");
  Decoded result{.classes = decoding.classes,
                 .in_source = decoding.space == Decoding::Space::kSourcePixels || source_size,
                 .keypoint_count = first.keypoint_coding.count,
                 .mask_channels = first.mask_channels};

  const char* boxes = result.in_source ? exported::kSourceBoxes : exported::kBoxes;
  std::map<std::string, std::vector<Term>> parts;
  for (const Level& level : decoding.levels) {
    const LevelWriter of(values, level, decoding);
    const auto list = [&](const char* name, const Term& term, Ints row) {
      row.insert(row.begin(), {1, level.size()});
      parts[name].push_back(term.reshape(row));
    };
    const Term angles = level.angles.exists() ? of.angles() : Term{};
    list(boxes, of.boxes(angles), {4});
    list(exported::kScores, of.scores(), {decoding.classes});
    if (Term& own = parts[exported::kScores].back(); names_levels)
      own.name = writer.named(own.name, exported::scores_of_level(result.level_counts.size()));
    if (angles) list(exported::kAngles, angles, {1});
    if (result.keypoint_count > 0)
      list(exported::kKeypoints, of.keypoints(), {result.keypoint_count, 3});
    if (const int channels = result.mask_channels; channels > 0)
      list(exported::kMaskWeights, of.value(level.mask_weights, channels), {channels});
    result.count += result.level_counts.emplace_back(level.size());
  }

  const bool in_fractions = decoding.space == Decoding::Space::kSourceFractions;
  const auto width = static_cast<float>(source.input_size.width);
  const auto height = static_cast<float>(source.input_size.height);
  const auto whole = [&](const char* name, const std::vector<float>& to_pixels = {}) {
    if (!parts.contains(name)) return Term{};
    Term term = join(parts[name], 1);
    if (source_size && name == boxes) {
      term = term * join({source_size, source_size}, -1);
    } else if (in_fractions && !to_pixels.empty()) {
      term = term * term.constant(to_pixels);
    }
    return term.with(writer.named(term.name, name));
  };
  result.boxes = whole(boxes, {width, height, width, height});
  result.scores = names_levels ? join(parts[exported::kScores], 1) : whole(exported::kScores);
  result.angles = whole(exported::kAngles);
  result.keypoints = whole(exported::kKeypoints, {width, height, 1});
  result.mask_weights = whole(exported::kMaskWeights);
  if (result.mask_weights) {
    const auto& [field, rows, columns, cut_to_box] = decoding.prototypes;
    const Term maps = values.read(field, int64_t{rows} * columns, 1, result.mask_channels);
    const Term planes = maps.with(writer.transpose(maps.name, {1, 2, 0}));
    const char* name = cut_to_box ? exported::kPrototypes : exported::kUncutPrototypes;
    parts[name] = {planes.reshape({1, result.mask_channels, rows, columns})};
    result.prototypes = whole(name);
    result.prototype_size = {columns, rows};
  }
  return result;
}

}  // namespace besra
