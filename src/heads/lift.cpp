#include "heads/lift.hpp"

#include "detect/candidate.hpp"

namespace besra::heads {
namespace {

/// One axis of a box.
struct Extent {
  Formula center;
  Formula size;
};

Extent extent_of(const Tracer& tracer, const Table& boxes, int64_t row, int axis, bool corners,
                 double scale) {
  const Formula first = tracer.formula(boxes.at(row, axis)) * scale;
  const Formula second = tracer.formula(boxes.at(row, axis + 2)) * scale;
  return corners ? Extent{(first + second) * 0.5, second - first} : Extent{first, second};
}

BoxForm::Origin origin_of(const Formula& size) {
  const Formula::Product& last = size.terms().rbegin()->first;
  const std::size_t terms = size.terms().size() - size.terms().count({});
  if (terms == 2 && last.size() == 1) return BoxForm::kDistances;
  if (terms == 1 && last.size() == 2 && last[0] == last[1]) return BoxForm::kSquared;
  if (terms == 1 && last[0].kind == Atom::kExp) return BoxForm::kExponential;
  return BoxForm::kOther;
}

/// Stands in for the convolutions' results: any fixed, varied numbers do.
struct MadeUpValues {
  float operator()(int value, int64_t index) const {
    const auto mixed = static_cast<std::uint32_t>(index * 2654435761 + int64_t{value} * 40503);
    return static_cast<float>((mixed * mixed) >> 20) / 1024 - 2;
  }
};

double evaluate(const Tracer& tracer, const Formula& formula);

double evaluate(const Tracer& tracer, const Atom& atom) {
  const auto at = [&](int64_t i) {
    return MadeUpValues()(atom.element.value, atom.element.index + i * atom.step);
  };
  switch (atom.kind) {
    case Atom::kPlain:
      return at(0);
    case Atom::kSigmoid:
      return sigmoid(at(0));
    case Atom::kExp:
      return std::exp(at(0));
    case Atom::kSin:
      return std::sin(evaluate(tracer, tracer.formula(atom.element)));
    case Atom::kCos:
      return std::cos(evaluate(tracer, tracer.formula(atom.element)));
    case Atom::kMeanIndex: {
      double sum = 0;
      double moment = 0;
      for (int i = 0; i < atom.count; ++i) {
        sum += std::exp(at(i));
        moment += static_cast<double>(std::exp(at(i))) * i;
      }
      return moment / sum;
    }
    default:
      return std::nan("");
  }
}

double evaluate(const Tracer& tracer, const Formula& formula) {
  double sum = 0;
  for (const auto& [product, coefficient] : formula.terms()) {
    double term = coefficient;
    for (const Atom& atom : product) term *= evaluate(tracer, atom);
    sum += term;
  }
  return sum;
}

/// Guesses how a grid's geometry is decoded from the shape of its formulas, and checks the guess.
class GeometryFit {
 public:
  GeometryFit(const Tracer& tracer, const Layout& layout, const Grid& grid, const Level& level)
      : tracer_(tracer), layout_(layout), grid_(grid), level_(level) {}

  bool add_to(Decoding& decoding) {
    if (layout_.form.origin == BoxForm::kOther || !fit_boxes() || !fit_angles()) return false;
    fit_priors();
    if (!fit_keypoints()) return false;
    for (int anchor = 0; anchor < grid_.anchors; ++anchor) {
      for (const int cell : grid_.sample_cells()) {
        if (!agrees(anchor, cell)) return false;
      }
    }
    decoding.add(level_, priors_);
    return true;
  }

 private:
  double scale(int axis) const { return axis == 0 ? layout_.form.scale_x : layout_.form.scale_y; }
  Extent extent(int64_t row, int axis) const {
    return extent_of(tracer_, layout_.boxes, row, axis, layout_.form.corners, scale(axis));
  }
  bool from_distances() const { return layout_.form.origin == BoxForm::kDistances; }

  /// The term of a box's value t0 to t3.
  std::optional<std::pair<Atom, double>> term(int64_t row, int64_t which) const {
    const Extent along = extent(row, static_cast<int>(which % 2));
    const Formula& formula = from_distances() || which >= 2 ? along.size : along.center;
    if (formula.is_constant()) return std::nullopt;
    const auto& [product, coefficient] =
        which >= 2 ? *formula.terms().rbegin() : *formula.terms().upper_bound({});
    return std::pair(product.front(), coefficient);
  }

  bool fit_boxes() {
    const int bins = layout_.form.bins;
    const auto field = fit_field(grid_, 4, [&](int64_t row, int64_t which) {
      const auto found = term(row, which);
      return found ? std::optional(found->first.element) : std::nullopt;
    });
    if (!field) return false;
    level_.boxes = *field;
    level_.boxes.channel_stride /= bins;
    if (term(grid_.first_row, 0)->first.kind == Atom::kSigmoid)
      level_.boxes.squash = Field::kSigmoid;
    level_.box_coding = {.form = from_distances() ? BoxCoding::kDistances : BoxCoding::kCenterSize,
                         .growth = layout_.form.origin == BoxForm::kSquared
                                       ? BoxCoding::kSquare
                                       : BoxCoding::kExponential,
                         .bins = bins};
    return true;
  }

  void fit_priors() {
    const auto origin = [&](int anchor, int cell, int axis) {
      return static_cast<float>(extent(grid_.row_of(anchor, cell), axis).center.constant());
    };
    const auto stride = [&](int last_cell, int steps, int axis) {
      return (origin(0, last_cell, axis) - origin(0, 0, axis)) /
             static_cast<float>(std::max(steps, 1));
    };
    level_.anchors = grid_.anchors;
    level_.stride_x = stride(grid_.columns - 1, grid_.columns - 1, 0);
    level_.stride_y = stride(grid_.cells() - 1, grid_.rows - 1, 1);
    for (int anchor = 0; anchor < grid_.anchors; ++anchor) {
      const auto factor = [&](int which) {
        const auto found = term(grid_.row_of(anchor, 0), which);
        return found ? static_cast<float>(found->second) : 0;
      };
      priors_.push_back(
          {origin(anchor, 0, 0), origin(anchor, 0, 1), factor(0), factor(1), factor(2), factor(3)});
    }
  }

  /// The field of columns that each are a linear function of one atom.
  std::optional<Field> linear_field(const Table& table) const {
    return fit_field(grid_, table.columns, [&](int64_t row, int64_t column) {
      const Formula formula = tracer_.formula(table.at(row, column));
      const auto* only = formula.only_term();
      return only != nullptr ? std::optional(only->first.front().element) : std::nullopt;
    });
  }

  bool fit_angles() {
    if (!layout_.angles.exists()) return true;
    const auto field = linear_field(layout_.angles);
    if (!field) return false;
    const Formula angle = tracer_.formula(layout_.angles.at(grid_.first_row, 0));
    const auto& [product, coefficient] = *angle.only_term();
    level_.angles = *field;
    if (product.front().kind == Atom::kSigmoid) level_.angles.squash = Field::kSigmoid;
    level_.angle_coding = {.scale = static_cast<float>(coefficient),
                           .shift = static_cast<float>(angle.constant())};
    return true;
  }

  bool fit_keypoints() {
    if (!layout_.keypoints.exists()) return true;
    const auto field = linear_field(layout_.keypoints);
    if (!field) return false;
    const Formula x =
        tracer_.formula(layout_.keypoints.at(grid_.first_row, 0)) * layout_.keypoint_scale[0];
    const Prior& prior = priors_.front();
    level_.keypoints = *field;
    level_.keypoints.squash = Field::kSigmoid;
    level_.keypoint_coding.scale = static_cast<float>(x.only_term()->second) / prior.unit_x;
    level_.keypoint_coding.shift = (static_cast<float>(x.constant()) - prior.x) / prior.unit_x;
    return true;
  }

  bool agrees(int anchor, int cell) const {
    const int64_t row = grid_.row_of(anchor, cell);
    const auto equal = [&](double decoded, const Formula& formula) {
      return std::abs(decoded - evaluate(tracer_, formula)) <= 1e-2 + 1e-4 * std::abs(decoded);
    };
    const MadeUpValues values;
    const CandidateReader reader(level_, priors_.data(), values, cell * grid_.anchors + anchor);
    const Outline box = reader.outline();
    const Extent x = extent(row, 0);
    const Extent y = extent(row, 1);
    bool same = equal((box.x1 + box.x2) / 2, x.center) && equal(box.x2 - box.x1, x.size) &&
                equal((box.y1 + box.y2) / 2, y.center) && equal(box.y2 - box.y1, y.size);
    if (layout_.angles.exists())
      same &= equal(box.angle, tracer_.formula(layout_.angles.at(row, 0)));

    std::vector<float> extras(level_.extras());
    reader.read_extras(extras.data());
    for (int column = 0; column < layout_.keypoints.columns && same; ++column) {
      const int axis = column % layout_.keypoint_values;
      same = equal(extras[column / layout_.keypoint_values * 3 + axis],
                   tracer_.formula(layout_.keypoints.at(row, column)) *
                       (axis < 2 ? layout_.keypoint_scale.at(axis) : 1));
    }
    return same;
  }

  const Tracer& tracer_;
  const Layout& layout_;
  const Grid& grid_;
  Level level_;
  std::vector<Prior> priors_;
};

/// The table's share of a grid, from the last place where it is computed rather than copied.
Field computed_field(const Tracer& tracer, const Table& table, const Grid& grid) {
  if (!table.exists()) return {};
  const auto copied = fit_field(grid, table.columns, [&](int64_t row, int64_t column) {
    return tracer.origin(table.at(row, column));
  });
  if (copied && !tracer.graph().constant(copied->output)) return *copied;
  Field field = table.field();
  field.offset = static_cast<int>(table.at(grid.first_row, 0).index);
  field.anchor_stride = field.cell_stride * (grid.anchor_outermost ? grid.cells() : 1);
  field.cell_stride *= grid.anchor_outermost ? 1 : grid.anchors;
  return field;
}

}  // namespace

std::optional<BoxForm> find_box_form(const Tracer& tracer, const Table& boxes, const Grid& grid,
                                     Size input) {
  const int64_t last = grid.row_of(0, grid.cells() - 1);
  for (const bool corners : {false, true}) {
    BoxForm form{.corners = corners};
    const auto follows_grid = [&](int axis, int cells, int side, double& scale) {
      const Extent near = extent_of(tracer, boxes, grid.first_row, axis, corners, 1);
      const Extent far = extent_of(tracer, boxes, last, axis, corners, 1);
      const double travel = far.center.constant() - near.center.constant();
      const double pixels = static_cast<double>(stride_of(side, cells)) * (cells - 1);
      if (std::abs(travel * side - pixels) < 0.1 * pixels) scale = side;
      if (far.size.is_constant()) return false;
      form.origin = origin_of(far.size);
      const Atom& atom = far.size.terms().rbegin()->first.front();
      form.bins = atom.kind == Atom::kMeanIndex ? static_cast<int>(atom.count) : 1;
      return std::abs(travel * scale - pixels) < 0.1 * pixels &&
             std::abs(far.size.constant()) < 0.1 * travel;
    };
    if (!follows_grid(0, grid.columns, input.width, form.scale_x) ||
        !follows_grid(1, grid.rows, input.height, form.scale_y)) {
      continue;
    }
    // The first column must be x, which grows along a row of cells.
    const auto x_at = [&](int cell) {
      return extent_of(tracer, boxes, grid.row_of(0, cell), 0, corners, 1).center.constant();
    };
    if (x_at(grid.columns - 1) > x_at(0)) return form;
  }
  return std::nullopt;
}

std::array<double, 2> find_keypoint_scale(const Tracer& tracer, const Table& keypoints,
                                          const Grid& grid, Size input) {
  // From the first cell to the last, a point moves by less than 1 only if it is a fraction.
  const double travel =
      tracer.formula(keypoints.at(grid.row_of(0, grid.cells() - 1), 0)).constant() -
      tracer.formula(keypoints.at(grid.first_row, 0)).constant();
  if (travel > 1) return {1, 1};
  return {static_cast<double>(input.width), static_cast<double>(input.height)};
}

Field lifted_field(const Tracer& tracer, const Table& table, const Grid& grid) {
  if (!table.exists()) return {};
  const auto field = find_field(tracer, table, grid);
  return field ? *field : computed_field(tracer, table, grid);
}

Level scored_level(const Tracer& tracer, const Layout& layout, const Grid& grid) {
  return {.rows = grid.rows,
          .columns = grid.columns,
          .classes = lifted_field(tracer, layout.classes, grid),
          .class_channels = static_cast<int>(layout.classes.columns),
          .objectness = lifted_field(tracer, layout.objectness, grid),
          .keypoint_coding = {.count = static_cast<int>(layout.keypoints.columns) /
                                       layout.keypoint_values,
                              .values = layout.keypoint_values},
          .mask_weights = lifted_field(tracer, layout.mask_weights, grid),
          .mask_channels = static_cast<int>(layout.mask_weights.columns)};
}

bool add_levels(Decoding& decoding, const Tracer& tracer, const Layout& layout) {
  decoding.classes = static_cast<int>(layout.classes.columns);
  bool all_decoded = true;
  for (const Grid& grid : layout.grids) {
    Level level = scored_level(tracer, layout, grid);
    if (GeometryFit(tracer, layout, grid, level).add_to(decoding)) continue;
    all_decoded = false;
    level.boxes = computed_field(tracer, layout.boxes, grid);
    level.box_coding.form = layout.form.corners ? BoxCoding::kCorners : BoxCoding::kCenterSize;
    level.angles = computed_field(tracer, layout.angles, grid);
    level.keypoints = computed_field(tracer, layout.keypoints, grid);
    if (layout.keypoints.exists()) {
      const double scale = layout.keypoint_scale[0] / layout.form.scale_x;
      require(scale == layout.keypoint_scale[1] / layout.form.scale_y, ErrorCode::kUnsupported,
              "only one of the boxes and the keypoints is in fractions of the input, which Besra "
              "can follow in this head only if the input is square");
      level.keypoint_coding.scale = static_cast<float>(scale);
    }
    const auto x = static_cast<float>(layout.form.scale_x);
    const auto y = static_cast<float>(layout.form.scale_y);
    decoding.add(level, std::vector(grid.anchors, Prior{0, 0, x, y, x, y}));
  }
  return all_decoded;
}

}  // namespace besra::heads
