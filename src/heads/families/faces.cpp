// Face detectors: YuNet, SCRFD and UltraFace.

#include "heads/families/families.hpp"
#include "heads/pyramid.hpp"

namespace besra::heads {
namespace {

const Map* with_channels(const std::vector<Map>& maps, int channels) {
  const auto found = std::ranges::find(maps, channels, &Map::channels);
  return found == maps.end() ? nullptr : &*found;
}

/// Whether the maps that are no scores are a box, and perhaps some points.
bool has_box_and_points(const Tier& tier) {
  const auto holds_pairs = [](const Map& map) { return map.channels() % 2 == 0; };
  return with_channels(tier.others, 4) != nullptr && tier.others.size() <= 2 && tier.is_linear() &&
         std::ranges::all_of(tier.others, holds_pairs);
}

Level level_with_points(const Tier& tier, const BoxCoding& coding) {
  Level level = tier.level(tier.scores[0]);
  const Map* boxes = with_channels(tier.others, 4);
  level.boxes = boxes->field();
  level.box_coding = coding;
  for (const Map& points : tier.others) {
    if (&points == boxes) continue;
    level.keypoints = points.field();
    level.keypoint_coding.count = points.channels() / 2;
  }
  return level;
}

/// UltraFace's square anchors. They are laid out in fractions of the input, and cut off at 1.
std::vector<Prior> ultraface_priors(std::size_t tier, const Level& level, Size input) {
  const std::vector<Anchors> anchors = profile_of("ultraface").anchor_sets.front();
  std::vector<Prior> priors;
  for (const std::array<float, 2>& anchor : anchors.at(tier)) {
    const float width = std::min(anchor[0], static_cast<float>(input.width));
    const float height = std::min(anchor[1], static_cast<float>(input.height));
    priors.push_back(
        {level.stride_x / 2, level.stride_y / 2, 0.1F * width, 0.1F * height, width, height});
  }
  return priors;
}

bool is_softmax(const Tracer& tracer, const Table& table) {
  const auto atom = tracer.formula(table.at(0, 0)).as_atom();
  return atom && atom->kind == Atom::kSoftmax && atom->count == table.columns;
}

/// Whether a box's corners are fractions of the input, either side of an anchor's centre.
bool has_decoded_anchors(const Tracer& tracer, const Table& boxes) {
  const Formula width = tracer.formula(boxes.at(0, 2)) - tracer.formula(boxes.at(0, 0));
  const auto* term = width.only_term();
  return term != nullptr && term->second > 0 && term->second <= 1 && width.constant() == 0;
}

}  // namespace

std::optional<HeadSpec> read_yunet(LoweredModel& lowered) {
  const Tracer tracer(lowered.graph);
  const std::vector<Tier> tiers = find_pyramid(lowered, tracer);
  if (tiers.empty() || tiers[0].scores.size() != 2 || tiers[0].scores[1].channels() != 1 ||
      tiers[0].grid().anchors != 1 || tiers[0].others.size() != 2 ||
      !has_box_and_points(tiers[0])) {
    return std::nullopt;
  }
  HeadSpec spec = spec_of("yunet");
  spec.decoding.classes = tiers[0].scores[0].channels();
  for (const Tier& tier : tiers) {
    Level level = level_with_points(
        tier, {.form = BoxCoding::kCenterSize, .growth = BoxCoding::kExponential});
    level.objectness = tier.scores[1].field();
    level.root_score = true;
    spec.decoding.add(level, tier.point(0));
  }
  return spec;
}

std::optional<HeadSpec> read_scrfd(LoweredModel& lowered) {
  const Tracer tracer(lowered.graph);
  const std::vector<Tier> tiers = find_pyramid(lowered, tracer);
  if (tiers.empty() || tiers[0].scores.size() != 1 || !has_box_and_points(tiers[0])) {
    return std::nullopt;
  }
  const int classes = tiers[0].scores[0].channels();
  const int anchors = tiers[0].grid().anchors;
  const bool known_layout =
      tiers.size() == 3 ? anchors == 2 : tiers.size() == 5 && anchors == 1 && classes == 1;
  const bool a_map_each = lowered.outputs().size() == tiers.size() * (1 + tiers[0].others.size());
  if (!known_layout || !(a_map_each || lowered.named)) return std::nullopt;

  HeadSpec spec = spec_of("scrfd");
  spec.decoding.classes = classes;
  for (const Tier& tier : tiers) {
    spec.decoding.add(level_with_points(tier, {.form = BoxCoding::kDistances}),
                      std::vector(tier.grid().anchors, tier.point(0)));
  }
  return spec;
}

std::optional<HeadSpec> read_ultraface(LoweredModel& lowered) {
  const Tracer tracer(lowered.graph);
  const std::vector<ValueId> outputs = lowered.outputs();
  if (outputs.size() != 2) return std::nullopt;
  auto scores = as_table(lowered.graph, outputs[0]);
  auto boxes = as_table(lowered.graph, outputs[1]);
  if (!scores || !boxes || scores->rows != boxes->rows) return std::nullopt;
  if (!is_softmax(tracer, *scores)) std::swap(scores, boxes);
  if (!is_softmax(tracer, *scores) || boxes->columns != 4) return std::nullopt;

  HeadSpec spec = spec_of("ultraface");
  const auto classes = static_cast<int>(scores->columns);
  spec.decoding.classes = classes;
  if (has_decoded_anchors(tracer, *boxes)) {
    spec.decoding.add({.columns = static_cast<int>(scores->rows),
                       .classes = scores->field(),
                       .class_channels = classes,
                       .background = 0,
                       .boxes = boxes->field()},
                      fractions_of(lowered.input));
    return spec;
  }

  const std::vector<Grid> grids = find_grids(tracer, *boxes);
  if (grids.size() != 4 || !tracer.is_layer_result(tracer.origin(boxes->at(0, 0)).value))
    return std::nullopt;
  for (const Grid& grid : grids) {
    const Level level{
        .rows = grid.rows,
        .columns = grid.columns,
        .stride_x = static_cast<float>(lowered.input.width) / static_cast<float>(grid.columns),
        .stride_y = static_cast<float>(lowered.input.height) / static_cast<float>(grid.rows),
        .classes = scores->field(grid),
        .class_channels = classes,
        .background = 0,
        .boxes = boxes->field(grid),
        .box_coding = {.form = BoxCoding::kCenterSize,
                       .growth = BoxCoding::kExponential,
                       .exponent_scale = 0.2F}};
    const auto priors = ultraface_priors(spec.decoding.levels.size(), level, lowered.input);
    if (std::ssize(priors) != grid.anchors) return std::nullopt;
    spec.decoding.add(level, priors);
  }
  spec.evidence["anchors"] = {Evidence::kAssumed, "UltraFace's defaults"};
  return spec;
}

}  // namespace besra::heads
