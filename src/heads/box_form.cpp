#include "heads/box_form.hpp"

namespace besra::heads {
namespace {

// The coarse levels of a pyramid are its last few rows.
constexpr std::array kShares{0.0, 0.113, 0.371, 0.659, 0.803, 0.907, 0.969, 0.993};

/// One axis of a sampled box or point.
struct Along {
  Formula center;
  Formula size;
  std::optional<std::pair<ValueId, Pixel>> source;
};
using Axes = std::array<std::vector<Along>, 2>;

/// How far the centres move along an axis when their cells move by one pixel of the input. Nothing
/// unless all of them keep to that.
std::optional<double> slope_of(const std::vector<Along>& samples, int axis, int side) {
  struct Point {
    ValueId map;
    double stride, pixels, center;
  };
  std::vector<Point> points;
  for (const Along& sample : samples) {
    const auto& source = sample.source;
    if (!source) return std::nullopt;
    const Pixel& pixel = source->second;
    const double stride = stride_of(side, axis == 0 ? pixel.columns : pixel.rows);
    const int64_t cell = axis == 0 ? pixel.cell % pixel.columns : pixel.cell / pixel.columns;
    points.push_back(
        {source->first, stride, stride * static_cast<double>(cell), sample.center.constant()});
  }
  // Levels differ in where a cell's origin lies, so the slope is measured within one.
  double longest = 0;
  double slope = 0;
  for (const Point& a : points) {
    for (const Point& b : points) {
      if (a.map != b.map || b.pixels - a.pixels <= longest) continue;
      longest = b.pixels - a.pixels;
      slope = (b.center - a.center) / longest;
    }
  }
  if (slope == 0) return std::nullopt;
  const auto keeps_to_it = [&](const Point& point) {
    const Point& first = points.front();
    const double off = (point.center - first.center) / slope - (point.pixels - first.pixels);
    return std::abs(off) <= std::max(point.stride, first.stride) + 0.03 * side;
  };
  // A mirrored picture's boxes may be mirrored back.
  return std::ranges::all_of(points, keeps_to_it) ? std::optional(std::abs(slope)) : std::nullopt;
}

/// The units in which one pixel of the input has these lengths.
std::optional<Units> units_of(double x, double y, Size input) {
  const auto near = [&](double unit_x, double unit_y) {
    return std::abs(x * unit_x - 1) < 0.03 && std::abs(y * unit_y - 1) < 0.03;
  };
  if (near(1, 1)) return Units{};
  if (near(input.width, input.height)) return fractions_in(input);
  const Placement placement = made_up_placement(input);
  if (near(placement.scale_x, placement.scale_y)) return Units{Decoding::Space::kSourcePixels};
  return std::nullopt;
}

/// Whether the sizes grow with each of the head's numbers, and not with the boxes' places.
bool are_sizes(const std::vector<Along>& samples) {
  const auto range = [&](Formula Along::* member) {
    const auto constant = [&](const Along& along) { return (along.*member).constant(); };
    const auto [low, high] = std::ranges::minmax_element(samples, {}, constant);
    return constant(*high) - constant(*low);
  };
  const auto grows = [](const Along& along) {
    return std::ranges::all_of(
               along.size.terms(),
               [](const auto& term) { return term.first.empty() || term.second > 0; }) &&
           !along.size.is_constant();
  };
  return std::ranges::all_of(samples, grows) && range(&Along::size) <= 0.1 * range(&Along::center);
}

/// Where in its box the first point lies, from how it moves as the box grows: 0 at the top left.
std::optional<float> pivot_of(const Along& along) {
  double moved = 0;
  for (const auto& [product, coefficient] : along.center.terms()) {
    if (!product.empty() && along.size.terms().contains(product)) moved += coefficient;
  }
  const double halves = 2 * moved / along.size.weight();
  if (std::abs(halves) > 1.25 || std::abs(halves - std::round(halves)) > 0.25) return std::nullopt;
  return static_cast<float>(std::round(halves) + 1) / 2;
}

/// Whether the width belongs to x and the height to y, as far as the order of their sources shows.
bool pairs_up(const Along& x, const Along& y) {
  if (x.center.is_constant() || y.center.is_constant()) return true;
  const auto order = [](const Formula& a, const Formula& b) {
    return a.atoms().front().element <=> b.atoms().front().element;
  };
  return order(x.center, y.center) == 0 || order(x.center, y.center) == order(x.size, y.size);
}

/// Takes the columns for corners, or else for a point and a size. Gives centres and sizes.
std::optional<Axes> fit_coding(const Axes& columns, BoxCoding& coding) {
  for (const bool corners : {true, false}) {
    Axes axes = columns;
    const auto change = [&](const auto& changed) {
      for (auto& samples : axes) std::ranges::transform(samples, samples.begin(), changed);
    };
    if (corners) {
      change([](const Along& a) {
        return Along{(a.center + a.size) * 0.5, a.size - a.center, a.source};
      });
    }
    if (!are_sizes(axes[0]) || !are_sizes(axes[1])) continue;
    if (corners) return axes;
    const auto pivot = pivot_of(axes[0].front());
    if (!pivot || pivot != pivot_of(axes[1].front())) break;
    coding = {.form = BoxCoding::kCenterSize, .pivot = *pivot};
    change([&](const Along& a) {
      return Along{a.center + a.size * (0.5 - *pivot), a.size, a.source};
    });
    return axes;
  }
  return std::nullopt;
}

/// Whether the formulas are the channels of one convolution, in their order and as they are.
bool are_channels(const Tracer& tracer, const std::vector<Formula>& formulas) {
  std::optional<Element> last;
  for (const Formula& formula : formulas) {
    const auto atom = formula.as_atom();
    if (!atom || atom->kind != Atom::kPlain || !tracer.is_layer_result(atom->element.value))
      return false;
    if (last && (last->value != atom->element.value || last->index >= atom->element.index))
      return false;
    last = atom->element;
  }
  return true;
}

bool is_query(const Tracer& tracer, const Along& along) {
  const auto is_own_sigmoid = [&](const Formula& formula) {
    const std::vector<Atom> atoms = formula.atoms();
    if (atoms.size() != 1 || atoms[0].kind != Atom::kSigmoid) return false;
    const Shape& shape = tracer.graph().shape(atoms[0].element.value);
    return !shape.empty() && shape.back() <= 4 && !source_pixel(tracer, formula);
  };
  // A box may have been enlarged on one side, which leaves some of its size in its centre.
  Formula center = along.center;
  if (const auto* term = along.size.only_term();
      term != nullptr && center.terms().contains(term->first)) {
    center = center - along.size * (center.terms().at(term->first) / term->second);
  }
  if (!is_own_sigmoid(along.size) || !is_own_sigmoid(center)) return false;
  // A table the wrong way round has one coordinate of several queries in a row.
  const auto query_of = [&](const Formula& formula) {
    const Element element = formula.atoms().front().element;
    return std::pair(element.value, element.index / tracer.graph().shape(element.value).back());
  };
  return query_of(center).first != query_of(along.size).first ||
         query_of(center) == query_of(along.size);
}

}  // namespace

Sampler::Sampler(const LoweredModel& lowered) : input_(lowered.input), outputs_(lowered.outputs()) {
  std::map<ValueId, Tensor> side_inputs;
  for (std::size_t i = 0; i < lowered.model.input_roles.size(); ++i) {
    const InputRole role = lowered.model.input_roles[i];
    const ValueId id = lowered.graph.inputs()[i];
    if (holds_a_size(role))
      side_inputs[id] = side_input(role, lowered.graph.type(id), made_up_placement(input_));
  }
  for (const double share : kShares)
    tracers_.emplace_back(lowered.graph, Loosely{share, side_inputs});
}

std::vector<Sample> Sampler::samples(const Table& table) const {
  const bool picked = is_picked(table);
  std::vector<Sample> found;
  found.reserve(kShares.size());
  for (std::size_t i = 0; i < kShares.size(); ++i) {
    found.push_back(picked ? Sample{&tracers_[i], 0}
                           : Sample{&tracer(), static_cast<int64_t>(
                                                   kShares[i] * static_cast<double>(table.rows))});
  }
  return found;
}

bool Sampler::is_picked(const Table& table) const {
  return tracer().formula(table.at(0, 0)).terms() != tracers_[3].formula(table.at(0, 0)).terms();
}

std::optional<std::pair<ValueId, Pixel>> Sampler::cell_of(const Sample& sample, const Table& table,
                                                          int64_t column) const {
  // A convolution that averages bins has a row for each side of a box, and is no map of the input.
  const auto own = source_pixel(tracer(), sample.at(table, column));
  if (own &&
      (own->second.rows != 4 || own->second.columns * input_.height < int64_t{8} * input_.width))
    return own;
  for (const ValueId output : outputs_) {
    const Table other = with_rows(tracer().graph(), output, table.rows);
    for (const int64_t at : {int64_t{0}, int64_t{1}, int64_t{4}, int64_t{5}, other.columns - 1}) {
      if (at < 0 || at >= other.columns) continue;
      const Formula score = sample.at(other, at);
      if (auto source = score.is_squashed() ? source_pixel(tracer(), score) : std::nullopt)
        return source;
    }
  }
  return own;
}

BoxForm find_box_form(const Sampler& sampler, const Table& boxes) {
  const Tracer& tracer = sampler.tracer();
  const Size input = sampler.input();
  Axes columns;
  for (const Sample& sample : sampler.samples(boxes)) {
    // Padding, and rows that a mask has cleared, show nothing.
    if (sample.at(boxes, 0).is_constant()) continue;
    const auto source = sampler.cell_of(sample, boxes, 2);
    for (const int axis : {0, 1})
      columns[axis].push_back({sample.at(boxes, axis), sample.at(boxes, axis + 2), source});
  }
  BoxForm form;
  if (columns[0].size() < 2) return form;
  std::optional<Axes> axes = fit_coding(columns, form.coding);
  std::optional<double> x;
  std::optional<double> y;
  if (axes && is_query(tracer, (*axes)[0][0]) && is_query(tracer, (*axes)[1][0])) {
    form.coding.y_first = (*axes)[1][0].size.atoms() < (*axes)[0][0].size.atoms();
    if (form.coding.y_first) std::swap((*axes)[0], (*axes)[1]);
    const auto unit = [](const Along& along) {
      const Formula::Product& size = along.size.only_term()->first;
      return std::abs(along.center.weight() -
                      (along.center.terms().contains(size) ? along.center.terms().at(size) : 0));
    };
    x = unit((*axes)[0][0]) / input.width;
    y = unit((*axes)[1][0]) / input.height;
    form.source = BoxForm::kQueries;
  } else if (axes) {
    form.coding.y_first = !slope_of((*axes)[0], 0, input.width);
    if (form.coding.y_first) std::swap((*axes)[0], (*axes)[1]);
    x = slope_of((*axes)[0], 0, input.width);
    y = slope_of((*axes)[1], 1, input.height);
    form.source = BoxForm::kCells;
  }
  if (!x || !y || !pairs_up((*axes)[0][0], (*axes)[1][0])) {
    const bool follows_cells =
        slope_of(columns[0], 0, input.width) || slope_of(columns[0], 1, input.height);
    return {.is_raw = are_channels(tracer, {columns[0][0].center, columns[1][0].center,
                                            columns[0][0].size, columns[1][0].size}),
            .seems_corners = axes && form.coding.form == BoxCoding::kCorners,
            .problem =
                follows_cells || x ? "the boxes are neither corners nor a point and a size" : ""};
  }
  const std::optional<Units> units = units_of(*x, *y, input);
  if (!units) {
    return {.problem = fmt::format("the boxes are in neither pixels nor fractions of the input, "
                                   "but in {:.3g} by {:.3g} times its pixels",
                                   *x, *y)};
  }
  form.units = *units;

  const Along& first = (*axes)[0][0];
  const Atom last = first.size.atoms().back();
  form.sizing = sizing_of(first.size);
  form.bins = last.kind == Atom::kMeanIndex ? static_cast<int>(last.count) : 1;
  if (form.source != BoxForm::kCells) return form;
  form.from_corner = form.sizing == Sizing::kDistances;
  for (const Along& along : (*axes)[0]) {
    const auto [map, pixel] = along.source.value_or(std::pair<ValueId, Pixel>{});
    const double cells = along.center.constant() / *x / stride_of(input.width, pixel.columns);
    form.from_corner &= std::abs(cells - static_cast<double>(pixel.cell % pixel.columns)) < 0.1;
    form.anchored = form.sizing != Sizing::kDistances &&
                    tracer.graph().type(map).size() > 4 * pixel.rows * pixel.columns * form.bins;
  }
  return form;
}

std::optional<Units> find_point_units(const Sampler& sampler, const Table& points) {
  Axes axes;
  for (const Sample& sample : sampler.samples(points)) {
    if (sample.at(points, 0).is_constant()) continue;
    const auto source = sampler.cell_of(sample, points, 0);
    for (const int axis : {0, 1})
      axes[axis].push_back({.center = sample.at(points, axis), .source = source});
  }
  const auto x = slope_of(axes[0], 0, sampler.input().width);
  const auto y = slope_of(axes[1], 1, sampler.input().height);
  return x && y ? units_of(*x, *y, sampler.input()) : std::nullopt;
}

}  // namespace besra::heads
