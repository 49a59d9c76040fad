#include "heads/planting.hpp"

#include <set>

#include "heads/lift.hpp"

namespace besra::heads {
namespace {

constexpr int kFewestHighPairs = 48;
constexpr int kMostHighPairs = 2000;
constexpr int kLowPairs = 16;
constexpr float kNever = -30;  ///< The logit of a score of 0.

/// How many classes a level's candidates can have.
int classes_in(const Decoding& decoding) {
  const Level& level = decoding.levels.front();
  return std::min(level.class_ids.exists() ? decoding.classes : level.class_channels,
                  kMostHighPairs);
}

}  // namespace

Planter::Planter(const LoweredModel& lowered, const Decoding& candidates,
                 const DroppedNodes& dropped, float score, float iou)
    : lowered_(lowered),
      candidates_(candidates),
      dropped_(dropped),
      tracer_(lowered.graph),
      score_(score),
      iou_(iou) {}

int Planter::pairs() const {
  return std::max(classes_in(candidates_), kFewestHighPairs) + kLowPairs;
}

// The standard's distributions differ between libraries, and a proof must not.
float Planter::uniform(float low, float high) {
  return low + (high - low) * static_cast<float>(random_() >> 8) / (1 << 24);
}

std::optional<Element> Planter::at_cut(Element element) const {
  const Graph& graph = lowered_.graph;
  while (std::ranges::count(dropped_.cut(), element.value) == 0) {
    const Node* node = graph.producer(element.value);
    const bool rounds = node != nullptr && (node->as<op::Quantize>() != nullptr ||
                                            node->as<op::Dequantize>() != nullptr);
    const auto earlier =
        rounds ? Element{node->inputs[0], element.index} : tracer_.copied_from(element);
    if (!earlier) return std::nullopt;
    element = *earlier;
  }
  return element;
}

bool Planter::can_plant() const {
  return std::ranges::all_of(candidates_.levels, [&](const Level& level) {
    return at_cut({level.classes.output, level.classes.offset}).has_value();
  });
}

void Planter::write(const Place& place, const Field& field, int channel, float value) {
  if (!field.exists()) return;
  const int anchors = place.level->anchors;
  const auto element =
      at_cut({field.output, field.at(place.index % anchors, place.index / anchors, channel)});
  if (element) values_.at(element->value).values<float>()[element->index] = value;
}

void Planter::write_score(const Place& place, int class_id, float score) {
  const Level& level = *place.level;
  const auto raw = [](const Field& field, float p) {
    return field.squash == Field::kAsIs ? p : std::log(p / (1 - p));
  };
  if (class_id == level.background) return;
  write(place, level.classes, level.class_ids.exists() ? 0 : class_id, raw(level.classes, score));
  write(place, level.class_ids, 0, static_cast<float>(class_id));
  write(place, level.objectness, 0, raw(level.objectness, uniform(0.95F, 0.99F)));
}

void Planter::write_rest(const Place& place, const Outline& box) {
  const Level& level = *place.level;
  const BoxCoding& coding = level.box_coding;
  const Prior& prior = candidates_.priors[level.first_prior + place.index % level.anchors];
  const float width = box.x2 - box.x1;
  const float height = box.y2 - box.y1;
  std::array numbers{box.x1, box.y1, box.x2, box.y2};
  if (coding.form == BoxCoding::kCenterSize) {
    numbers = {box.x1 + coding.pivot * width, box.y1 + coding.pivot * height, width, height};
  }
  for (int i = 0; i < 4 * coding.bins; ++i) {
    if (has_finished_boxes(level)) {
      write(place, level.boxes, coding.y_first ? i ^ 1 : i,
            numbers[i] / (i % 2 == 0 ? prior.unit_x : prior.unit_y));
    } else {
      write(place, level.boxes, i,
            coding.form == BoxCoding::kDistances ? uniform(1, 4) : uniform(-0.5F, 0.5F));
    }
  }
  write(place, level.angles, 0, box.angle);
  for (int i = 0; i < level.keypoint_coding.count * level.keypoint_coding.values; ++i) {
    const bool is_score = i % level.keypoint_coding.values == 2;
    write(place, level.keypoints, i,
          is_score ? uniform(0, 1) : uniform(-0.5F, 1.5F) * numbers[0] / prior.unit_x);
  }
  for (int i = 0; i < level.mask_channels; ++i) write(place, level.mask_weights, i, uniform(-4, 4));
}

void Planter::clear() {
  const Graph& graph = lowered_.graph;
  std::map<ValueId, float> backgrounds;
  for (const Level& level : candidates_.levels) {
    for (const auto member : kLevelFields) {
      const Field& field = level.*member;
      const auto first = field.exists() ? at_cut({field.output, field.offset}) : std::nullopt;
      if (!first) continue;
      const bool holds_logits = member == &Level::classes && field.squash != Field::kAsIs;
      backgrounds[first->value] = std::min(backgrounds[first->value], holds_logits ? kNever : 0);
    }
  }
  for (const ValueId id : dropped_.cut()) {
    const Tensor& tensor = values_[id] = Tensor(DType::kF32, graph.shape(id));
    if (!backgrounds.contains(id)) {
      for (float& x : tensor.values<float>()) x = uniform(0, 1);
    } else if (backgrounds[id] != 0) {
      std::ranges::fill(tensor.values<float>(), backgrounds[id]);
    }
  }
  for (const Level& level : candidates_.levels) {
    if (level.classes.squash != Field::kSoftmax || level.background < 0) continue;
    for (int index = 0; index < level.size(); ++index)
      write({&level, index}, level.classes, level.background, 0);
  }
}

std::map<ValueId, Tensor> Planter::plant(int first, int step, int most) {
  clear();
  const Placement placement = made_up_placement(lowered_.input);
  const Size frame =
      candidates_.space == Decoding::Space::kSourcePixels ? placement.source : lowered_.input;
  const auto side = static_cast<float>(std::min(frame.width, frame.height));
  const int classes = classes_in(candidates_);
  std::set<std::pair<const Level*, int>> taken;
  const auto free_place = [&](const Level& level, int index) {
    for (int tries = level.size(); tries > 0 && !taken.emplace(&level, index).second; --tries)
      index = (index + 1) % level.size();
    return Place{&level, index};
  };
  for (int pair = first; pair < pairs() && most-- > 0; pair += step) {
    const Level& level = candidates_.levels[random_() % candidates_.levels.size()];
    const Place leader = free_place(level, static_cast<int>(random_() % level.size()));
    const Place follower = free_place(level, (leader.index + level.anchors) % level.size());
    const bool is_low = pair >= pairs() - kLowPairs;
    const float score = is_low
                            ? std::exp(uniform(std::log(0.004F), std::log(std::max(score_, 0.3F))))
                            : 1 - (1 - std::max(score_, 0.1F)) * uniform(0.002F, 0.7F);
    const int class_id = pair % classes;
    const int other_class = (class_id + 1) % classes;
    const auto lower = [&] { return score * uniform(0.9F, 0.99F); };
    write_score(leader, class_id, score);
    write_score(follower, random_() % 3 == 0 ? other_class : class_id, lower());
    if (random_() % 4 == 0 && level.class_channels > 1) write_score(leader, other_class, lower());

    // From a few pixels to more than the whole picture, and some of them past its edges.
    const float least = level.angles.exists() ? side / 16 : 3;
    const float width = std::exp(uniform(std::log(least), std::log(1.2F * side)));
    const float height = width * std::exp(uniform(-1, 1));
    const float x = uniform(0, static_cast<float>(frame.width)) - width / 2;
    const float y = uniform(0, static_cast<float>(frame.height)) - height / 2;
    Outline box{x, y, x + width, y + height, uniform(-0.7F, 2.3F)};
    write_rest(leader, box);
    const float off = random_() % 2 == 0 ? 0.007F : uniform(0.02F, 0.3F);
    const float iou = std::clamp(random_() % 2 == 0 ? iou_ + off : iou_ - off, 0.013F, 0.987F);
    const float shift = width * (1 - iou) / (1 + iou);
    box.x1 += shift;
    box.x2 += shift;
    write_rest(follower, box);
  }

  const Graph& graph = lowered_.graph;
  for (auto& [id, tensor] : values_) {
    const auto input = std::ranges::find(graph.inputs(), id) - graph.inputs().begin();
    const DType dtype = graph.type(id).dtype;
    if (input < std::ssize(graph.inputs()) && holds_a_size(lowered_.model.input_roles[input])) {
      tensor = side_input(lowered_.model.input_roles[input], graph.type(id), placement);
    } else if (dtype != DType::kI8 && dtype != DType::kU8) {
      tensor = tensor.to(dtype);  // Stored values stay as they were before their rounding.
    }
  }
  return std::exchange(values_, {});
}

}  // namespace besra::heads
