// The proofs that hold for every candidate of a level.

#include "heads/proof.hpp"

#include "detect/candidate.hpp"
#include "heads/regions.hpp"
#include "reference/reference.hpp"

namespace besra::heads {
namespace {

/// Single elements of a graph, for seeded values at a cut. Only for regions that are even.
class SeededRun {
 public:
  SeededRun(const Tracer& tracer, const std::vector<ValueId>& cut)
      : tracer_(tracer), graph_(tracer.graph()), cut_(cut) {}

  float operator()(ValueId value, int64_t index) const {
    Element element{value, index};
    while (std::ranges::count(cut_, element.value) == 0) {
      if (const Tensor& constant = graph_.constant(element.value)) {
        return static_cast<float>(number_at(constant, element.index));
      }
      const auto earlier = tracer_.copied_from(element);
      if (!earlier) return computed(element);
      element = *earlier;
    }
    // From -4 to 4.
    auto bits = static_cast<std::uint64_t>(element.index * 1021 + element.value + 1);
    for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15;
    return static_cast<float>(bits >> 48) / 8192 - 4;
  }

 private:
  float at(Element element) const { return (*this)(element.value, element.index); }

  float computed(Element element) const {
    if (const auto found = known_.find(element); found != known_.end()) return found->second;
    const Node* node = graph_.producer(element.value);
    const bool runs = node != nullptr && is_smooth(graph_, *node);
    return known_[element] = runs ? static_cast<float>(run(*node, element.index)) : NAN;
  }

  double run(const Node& node, int64_t index) const {
    const ValueId input = node.inputs[0];
    if (const auto* unary = node.as<op::Unary>())
      return reference::apply(*unary, at({input, index}));
    if (const auto* binary = node.as<op::Binary>()) {
      return reference::apply(*binary, at(tracer_.operand(node, 0, index)),
                              at(tracer_.operand(node, 1, index)));
    }
    const Shape& shape = graph_.shape(node.output());
    const auto* softmax = node.as<op::Softmax>();
    const auto* reduce = node.as<op::Reduce>();
    int axis = static_cast<int>(shape.size()) - 1;
    if (softmax != nullptr) axis = softmax->axis;
    if (reduce != nullptr) axis = reduce->axes[0];
    const int64_t inner = stride_along(shape, axis);
    const int64_t position = index / inner % shape[axis];
    std::vector<float> line(graph_.shape(input)[axis]);
    const int64_t start = index / inner / shape[axis] * std::ssize(line) * inner + index % inner;
    for (int64_t i = 0; i < std::ssize(line); ++i) line[i] = at({input, start + i * inner});

    if (softmax != nullptr) {
      const Tensor shares = reference::evaluate(op::Softmax{}, std::array{make_vector(line)})[0];
      for (int64_t i = 0; i < shares.size(); ++i) {
        known_[{node.output(), start + i * inner}] = shares.values<float>()[i];
      }
      return shares.values<float>()[position];
    }
    double sum = node.as<op::Conv>() != nullptr ? at({node.inputs[2], 0}) : 0;
    for (int64_t i = 0; i < std::ssize(line); ++i) {
      sum += line[i] * (reduce != nullptr ? 1 : at({node.inputs[1], i * shape[axis] + position}));
    }
    return sum;
  }

  const Tracer& tracer_;
  const Graph& graph_;
  const std::vector<ValueId>& cut_;
  mutable std::map<Element, float> known_;
};

Region region_of(const Level& level, const Field& field, int anchor, int first, int count) {
  return {{field.output, field.at(anchor, 0, first)},
          {level.rows, level.columns, count},
          {int64_t{field.cell_stride} * level.columns, field.cell_stride, field.channel_stride}};
}

/// Three corners, which settle how addresses and constants change, and a cell within.
std::array<int, 4> cells_to_compare(const Level& level) {
  return {0, level.columns - 1, level.rows * level.columns - 1,
          level.rows * 2 / 3 * level.columns + level.columns / 3};
}

/// Splits channels into ranges that are even, and appends the first two and the last of each.
bool split_channels(RegionWalk& walk, const Level& level, const Field& field, int anchor, int first,
                    int count, std::vector<int>& channels) {
  if (walk.is_even(region_of(level, field, anchor, first, count))) {
    channels.push_back(first);
    if (count > 2) channels.push_back(first + 1);
    if (count > 1) channels.push_back(first + count - 1);
    return true;
  }
  const int half = count / 2;
  return half > 0 && split_channels(walk, level, field, anchor, first, half, channels) &&
         split_channels(walk, level, field, anchor, first + half, count - half, channels);
}

}  // namespace

bool proves_field(const Tracer& tracer, const Level& level, int channels, const Field& own,
                  std::span<const Field> lifted) {
  std::vector<ValueId> cut;
  for (const Field& field : lifted) cut.push_back(field.output);
  RegionWalk walk(tracer, cut);
  const SeededRun run(tracer, cut);
  const auto read = [&](const Field& field, int index, int channel) {
    const Level alone{.anchors = level.anchors, .classes = field, .class_channels = channels};
    const CandidateReader reader(alone, nullptr, run, index);
    return reader.scorer()(reader.raw(field, channel));
  };
  for (int anchor = 0; anchor < level.anchors; ++anchor) {
    std::vector<int> compared;
    if (!split_channels(walk, level, own, anchor, 0, channels, compared)) return false;
    for (const int cell : cells_to_compare(level)) {
      const int index = cell * level.anchors + anchor;
      for (const int channel : compared) {
        float product = 1;
        for (const Field& field : lifted) product *= read(field, index, channel);
        if (!(std::abs(product - read(own, index, channel)) <= 1e-5F * std::abs(product)))
          return false;
      }
    }
  }
  return true;
}

bool proves_geometry(const Tracer& tracer, const AnchoredLevel& own, const AnchoredLevel& lifted) {
  std::array levels{own.level, lifted.level};
  for (Level& level : levels) level.first_prior = level.mask_channels = 0;
  const auto& [before, after] = levels;
  const std::vector cut{after.boxes.output, after.angles.output, after.keypoints.output};
  RegionWalk walk(tracer, cut);
  const SeededRun run(tracer, cut);
  const KeypointCoding& points = before.keypoint_coding;
  for (int anchor = 0; anchor < before.anchors; ++anchor) {
    for (const auto& [field, channels] : {std::pair(before.boxes, 4),
                                          {before.angles, 1},
                                          {before.keypoints, points.count * points.values}}) {
      for (int channel = 0; field.exists() && channel < channels; ++channel) {
        if (!walk.is_even(region_of(before, field, anchor, channel, 1))) return false;
      }
    }
    // The weights of a quantised distribution's bins are not quite whole numbers.
    const bool rounded_bins = walk.met_rounding() && after.box_coding.bins > 1;
    const float slack = rounded_bins ? 0.1F * lifted.priors[anchor].unit_x : 1e-2F;
    for (const int cell : cells_to_compare(before)) {
      const auto numbers = [&](const Level& level, const std::vector<Prior>& priors) {
        const CandidateReader reader(level, priors.data(), run, cell * level.anchors + anchor);
        const Outline box = reader.outline();
        std::vector<float> all{box.x1, box.y1, box.x2, box.y2, 100 * box.angle};
        all.resize(5 + level.extras());
        reader.read_extras(all.data() + 5);
        for (int point = 0; point < points.count; ++point) all[7 + 3 * point] *= 100;
        return all;
      };
      const auto near = [&](float a, float b) {
        return std::abs(a - b) <= slack + 1e-5F * std::abs(a);
      };
      if (!std::ranges::equal(numbers(before, own.priors), numbers(after, lifted.priors), near)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace besra::heads
