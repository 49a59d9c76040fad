#include "heads/families/yolo/feature_maps.hpp"

#include <utility>

namespace besra::heads::yolo {
namespace {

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
    // After any other activation, the values are no longer the logits that the formulas take.
    if (!field || (field->squash == Field::kAsIs && !tracer.is_layer_result(field->output))) {
      return false;
    }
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
bool add_maps(const LoweredModel& lowered, const Tracer& tracer, ValueId output,
              MapsByCells& by_cells) {
  for (const Table& table : views_of(lowered.graph, output)) {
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

RawOutputs sort_outputs(const LoweredModel& lowered, const Tracer& tracer) {
  MapsByCells by_cells;
  ValueId other = kNoValue;
  for (const ValueId output : lowered.outputs()) {
    if (sums_scores(lowered.graph, output) || add_maps(lowered, tracer, output, by_cells)) continue;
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
  raw.prototypes = find_prototypes(lowered, maps[0].branches.back().channels);
  return raw.prototypes && raw.prototypes->rows > maps[0].grid.rows ? raw : RawOutputs{};
}

std::vector<int> widths_of(const FeatureMap& map) {
  std::vector<int> widths{map.grid.anchors};
  for (const Branch& branch : map.branches) widths.push_back(branch.channels);
  return widths;
}

}  // namespace

Field Branch::as_scores() const {
  Field scores = field;
  if (!is_squashed()) scores.squash = Field::kSigmoid;
  return scores;
}

Level FeatureMap::level(Size input, int classes) const {
  return {.rows = grid.rows,
          .columns = grid.columns,
          .stride_x = stride_of(input.width, grid.columns),
          .stride_y = stride_of(input.height, grid.rows),
          .class_channels = classes};
}

RawOutputs find_feature_maps(const LoweredModel& lowered, const Tracer& tracer) {
  RawOutputs raw = sort_outputs(lowered, tracer);
  const auto is_alike = [&](const FeatureMap& map) {
    return widths_of(map) == widths_of(raw.maps[0]);
  };
  return std::ranges::all_of(raw.maps, is_alike) ? raw : RawOutputs{};
}

}  // namespace besra::heads::yolo
