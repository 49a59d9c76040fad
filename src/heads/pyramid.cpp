#include "heads/pyramid.hpp"

#include "heads/metadata.hpp"

namespace besra::heads {
namespace {

/// The ways in which a value may hold a row for each cell.
std::vector<Table> possible_tables(const Graph& graph, ValueId value) {
  const Shape& shape = graph.shape(value);
  if (shape.size() == 4 && shape[0] == 1) {
    const int64_t cells = shape[2] * shape[3];
    return {{value, 0, cells, 1, shape[1], cells},
            {value, 0, shape[1] * shape[2], shape[3], shape[3], 1}};
  }
  const auto table = as_table(graph, value);
  return table ? std::vector{*table, table->transposed()} : std::vector<Table>{};
}

Tier& tier_for(std::vector<Tier>& tiers, const Grid& grid) {
  const auto found = std::ranges::find_if(tiers, [&](const Tier& tier) {
    return tier.grid().rows == grid.rows && tier.grid().columns == grid.columns;
  });
  return found == tiers.end() ? tiers.emplace_back() : *found;
}

bool add_maps(std::vector<Tier>& tiers, const Tracer& tracer, const Table& table) {
  if (table.rows * table.columns == 0) return false;
  const std::vector<Grid> grids = find_grids(tracer, table);
  if (grids.empty()) return false;
  for (int64_t first = 0; first < table.columns;) {
    const bool scores = is_score(tracer, table.at(0, first));
    int64_t end = first + 1;
    while (end < table.columns && is_score(tracer, table.at(0, end)) == scores) ++end;
    const Table part = table.part(first, end - first);
    for (const Grid& grid : grids) {
      const std::optional<Field> field = find_field(tracer, part, grid);
      const auto atom = tracer.formula(part.at(grid.first_row, 0)).as_atom();
      if (atom && atom->kind == Atom::kSoftmax) return false;
      const bool is_linear = !scores && field && tracer.is_layer_result(field->output);
      Tier& tier = tier_for(tiers, grid);
      (scores ? tier.scores : tier.others).push_back({part, grid, is_linear});
    }
    first = end;
  }
  return true;
}

bool continues(const Tier& finer, const Tier& coarser) {
  const auto halves = [](int whole, int half) { return std::abs(whole - 2 * half) <= 1; };
  const auto alike = [](const std::vector<Map>& a, const std::vector<Map>& b) {
    return std::ranges::equal(a, b, {}, &Map::channels, &Map::channels);
  };
  return halves(finer.grid().rows, coarser.grid().rows) &&
         halves(finer.grid().columns, coarser.grid().columns) &&
         alike(finer.scores, coarser.scores) && alike(finer.others, coarser.others);
}

bool has_one_grid(const Tier& tier) {
  const auto agrees = [&](const Map& map) { return map.grid.anchors == tier.grid().anchors; };
  return std::ranges::all_of(tier.scores, agrees) && std::ranges::all_of(tier.others, agrees);
}

}  // namespace

Level Tier::level(const Map& classes) const {
  return {.rows = grid().rows,
          .columns = grid().columns,
          .stride_x = stride,
          .stride_y = stride,
          .classes = classes.field(),
          .class_channels = classes.channels()};
}

Prior Tier::point(float offset) const {
  return {offset * stride, offset * stride, stride, stride, stride, stride};
}

std::vector<Tier> find_pyramid(const LoweredModel& lowered, const Tracer& tracer) {
  if (ultralytics_head(lowered.model).exists() && !lowered.model.settled) return {};
  std::vector<Tier> tiers;
  for (const ValueId output : lowered.outputs()) {
    const auto added = [&](const Table& table) { return add_maps(tiers, tracer, table); };
    if (std::ranges::none_of(possible_tables(lowered.graph, output), added)) return {};
  }
  std::ranges::sort(tiers, std::greater(), [](const Tier& tier) { return tier.grid().cells(); });
  for (std::size_t i = 0; i < tiers.size(); ++i) {
    if (!has_one_grid(tiers[i]) || (i > 0 && !continues(tiers[i - 1], tiers[i]))) return {};
    // Coarse maps are rounded too often to tell their own stride.
    tiers[i].stride =
        i > 0 ? 2 * tiers[i - 1].stride : stride_of(lowered.input.width, tiers[i].grid().columns);
  }
  return tiers;
}

}  // namespace besra::heads
