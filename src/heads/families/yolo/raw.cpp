#include <utility>

#include "core/log.hpp"
#include "heads/anchor_grids.hpp"
#include "heads/families/yolo/yolo.hpp"
#include "heads/traits.hpp"

namespace besra::heads::yolo {
namespace {

constexpr int kBins = 16;
constexpr int kCocoClasses = 80;

/// Neighbouring columns of an output that come from one convolution.
struct Branch {
  Field field;
  int channels = 0;
};

/// All that the outputs hold for one feature map, in their order.
struct FeatureMap {
  Grid grid;
  std::vector<Branch> branches;
};

/// The ways in which an output can be a table of candidates.
std::vector<Table> views_of(const Graph& graph, ValueId output) {
  const Shape& shape = graph.shape(output);
  const int64_t size = element_count(shape);
  if (shape.size() < 2 || size == 0) return {};
  const int64_t last = shape.back();
  const int64_t first = shape[shape.size() > 2 ? 1 : 0];
  return {{output, 0, size / last, last, last, 1},
          {output, 0, size / first, 1, first, size / first}};
}

bool add_branches(const Tracer& tracer, const Table& table, const Grid& grid, FeatureMap& map) {
  const auto source = [&](int64_t column) {
    const auto atom = tracer.formula(table.at(grid.first_row, column)).as_atom();
    return atom ? std::pair(atom->element.value, atom->kind) : std::pair(kNoValue, Atom::kPlain);
  };
  for (int64_t first = 0, end = 0; first < table.columns; first = end) {
    const auto own = source(first);
    while (end < table.columns && source(end) == own) ++end;
    const auto field = find_field(tracer, table.part(first, end - first), grid);
    if (!field) return false;
    map.branches.push_back({*field, static_cast<int>(end - first)});
  }
  return true;
}

/// Exports for Rockchip's processors add each cell's clipped sum of scores, as a quick filter.
bool sums_scores(const Graph& graph, ValueId output) {
  const Node* clip = graph.produced_by<op::Unary>(output);
  return clip != nullptr && graph.produced_by<op::Reduce>(clip->inputs[0]) != nullptr;
}

using MapsByCells = std::map<int, FeatureMap, std::greater<>>;

/// Returns false, and leaves `by_cells` alone, unless the whole output is made of feature maps.
bool add_maps(const Subject& subject, const Tracer& tracer, ValueId output, MapsByCells& by_cells) {
  for (const Table& table : views_of(subject.graph, output)) {
    const std::vector<Grid> grids = find_grids(tracer, table);
    if (grids.empty()) continue;
    MapsByCells more = by_cells;
    for (const Grid& grid : grids) {
      FeatureMap& map = more.try_emplace(grid.cells(), FeatureMap{grid}).first->second;
      if (map.grid.anchors != grid.anchors || !add_branches(tracer, table, grid, map)) return false;
    }
    by_cells = std::move(more);
    return true;
  }
  return false;
}

struct RawOutputs {
  std::vector<FeatureMap> maps;  ///< Finest first.
  std::optional<Prototypes> prototypes;
};

/// Nothing unless every output is made of feature maps, or is the prototypes of masks.
RawOutputs read_outputs(const Subject& subject, const Tracer& tracer) {
  MapsByCells by_cells;
  ValueId other = kNoValue;
  for (const ValueId output : subject.outputs()) {
    if (sums_scores(subject.graph, output) || add_maps(subject, tracer, output, by_cells)) continue;
    if (std::exchange(other, output) != kNoValue) return {};
  }
  RawOutputs raw;
  std::vector<FeatureMap>& maps = raw.maps;
  for (auto& [cells, map] : by_cells) maps.push_back(std::move(map));
  // Prototypes pass for the finest map if no activation hides their convolution.
  const bool finest_is_odd = other == kNoValue && maps.size() > 1 && maps[0].branches.size() == 1;
  if (finest_is_odd && maps[1].branches.size() > 2) {
    maps.erase(maps.begin());
  } else if (other == kNoValue) {
    return raw;
  }
  if (maps.empty() || maps[0].branches.size() < 3) return {};
  raw.prototypes = find_prototypes(subject, maps[0].branches.back().channels);
  return raw.prototypes && raw.prototypes->rows > maps[0].grid.rows ? raw : RawOutputs{};
}

std::vector<int> widths_of(const FeatureMap& map) {
  std::vector<int> widths{map.grid.anchors};
  for (const Branch& branch : map.branches) widths.push_back(branch.channels);
  return widths;
}

Level level_of(const Grid& grid, Size input, int classes) {
  return {.rows = grid.rows,
          .columns = grid.columns,
          .stride_x = stride_of(input.width, grid.columns),
          .stride_y = stride_of(input.height, grid.rows),
          .class_channels = classes};
}

Field with_sigmoid(Field field) {
  field.squash = Field::kSigmoid;
  return field;
}

Found read_yolox(const Subject& subject, const std::vector<FeatureMap>& maps) {
  Found found{.member = "yolox", .note = "head: the grid is not applied in the graph"};
  for (const auto& [grid, branches] : maps) {
    Level level = level_of(grid, subject.input, found.decoding.classes = branches[2].channels);
    level.boxes = branches[0].field;
    level.box_coding = {.form = BoxCoding::kCenterSize, .growth = BoxCoding::kExponential};
    level.objectness = with_sigmoid(branches[1].field);
    level.classes = with_sigmoid(branches[2].field);
    found.decoding.add(level,
                       {0, 0, level.stride_x, level.stride_y, level.stride_x, level.stride_y});
  }
  return found;
}

/// Distances and classes, then perhaps keypoints or mask weights.
std::optional<Found> read_distances(const Subject& subject, const std::vector<FeatureMap>& maps,
                                    const std::optional<Prototypes>& prototypes) {
  Found found{.member = "yolov8", .note = "head: raw distances and classes"};
  for (const auto& [grid, branches] : maps) {
    Level level = level_of(grid, subject.input, found.decoding.classes = branches[1].channels);
    level.boxes = branches[0].field;
    level.box_coding = {.form = BoxCoding::kDistances, .bins = branches[0].channels / 4};
    level.classes = with_sigmoid(branches[1].field);
    for (const auto& [field, channels] : std::span(branches).subspan(2)) {
      if (prototypes) {
        level.mask_weights = field;
        level.mask_channels = channels;
        found.decoding.prototypes = *prototypes;
      } else if (channels % 3 == 0) {
        level.keypoints = with_sigmoid(field);
        level.keypoint_coding = {.count = channels / 3, .values = 3, .scale = 2, .shift = -0.5F};
      } else {
        return std::nullopt;
      }
    }
    found.decoding.add(level,
                       {level.stride_x / 2, level.stride_y / 2, level.stride_x, level.stride_y});
  }
  return found;
}

std::optional<Found> read_anchored(const Subject& subject, const std::vector<FeatureMap>& maps) {
  const Head& head = subject.model.head;
  const bool split = maps[0].grid.anchors > 1;
  const int given = static_cast<int>(head.anchors.size() / maps.size());
  const int each = split ? maps[0].grid.anchors : given > 0 ? given : 3;
  const int channels = maps[0].branches[0].channels;
  const int fields = split ? channels : channels / each;
  if (fields < 6 || (!split && channels % each != 0)) return std::nullopt;
  // Darknet's YOLOs give such maps too, with another formula. Only the later ones squash it all.
  const bool squashed = maps[0].branches[0].field.squash == Field::kSigmoid;
  require(split || squashed || subject.named, ErrorCode::kUnsupported,
          "the outputs look like raw YOLO heads with {} classes, but do not show their formula: "
          "give --head yolov3 or --head yolov5, and --anchors W,H,W,H,...",
          fields - 5);

  Found found{.member = subject.named ? std::string_view(head.family) : anchored_member(subject),
              .note = "head: raw, with the anchors that were given",
              .takes_anchors = true};
  std::vector<std::array<float, 2>> anchors = head.anchors;
  // Training on COCO keeps the stock anchors, but those of YOLOv5 are not YOLOv7's.
  const bool may_be_either =
      stated_anchored_member(subject).empty() && halves_by_pooling(subject.graph);
  if (anchors.empty() && each == 3 &&
      (subject.named || (fields - 5 == kCocoClasses && !may_be_either))) {
    anchors = stock_anchors(subject, found.member, maps.size());
    found.note = fmt::format(
        "head: the file has no anchors, so those of the stock {} are assumed; "
        "--anchors gives others",
        found.member);
    if (!subject.named && !anchors.empty()) warn("{}", found.note);
  }
  require(anchors.size() == each * maps.size(),
          anchors.empty() ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument,
          "the outputs are raw YOLO heads, which need {} anchors, not {}: give --anchors "
          "W,H,W,H,... in input pixels, finest level first, or --head yolov5 or yolov7 for the "
          "stock ones",
          each * maps.size(), anchors.size());

  const bool squared = found.member != "yolov3";
  auto next = anchors.begin();
  for (const auto& [grid, branches] : maps) {
    Field field = branches[0].field;
    if (!split) field.anchor_stride = fields * field.channel_stride;
    add_anchor_level(found.decoding,
                     {.kind = squared ? AnchorGrid::Kind::kSquared : AnchorGrid::Kind::kExponential,
                      .anchors = {next, next + each},
                      .scale_xy = squared ? 2.0F : 1.0F},
                     field, level_of(grid, subject.input, fields - 5));
    next += each;
  }
  return found;
}

}  // namespace

std::optional<Found> find_raw(const Subject& subject, const Tracer& tracer) {
  const auto [maps, prototypes] = read_outputs(subject, tracer);
  if (maps.empty() || (maps.size() == 1 && !subject.named)) return std::nullopt;
  const std::vector<int> widths = widths_of(maps[0]);
  if (std::ranges::any_of(maps, [&](const FeatureMap& map) { return widths_of(map) != widths; })) {
    return std::nullopt;
  }
  const std::vector<Branch>& branches = maps[0].branches;
  if (branches.size() == 1) return read_anchored(subject, maps);
  if (maps[0].grid.anchors != 1) return std::nullopt;
  if (branches.size() == 3 && branches[0].channels == 4 && branches[1].channels == 1) {
    return read_yolox(subject, maps);
  }
  // Four plain distances are also what FCOS and RTMDet give, from another point of the cell.
  const bool known = subject.named || !subject.metadata("task").empty();
  if (branches[0].channels == 4 * kBins || (branches[0].channels == 4 && known)) {
    return read_distances(subject, maps, prototypes);
  }
  return std::nullopt;
}

}  // namespace besra::heads::yolo
