#include "formats/ssd/matrix_nms.hpp"

namespace besra::ssd {
namespace {

/// The width and height of what two boxes share; negative where they lie apart.
Term shared_sides(const Term& a, const Term& b) {
  return a.columns(2, 4).at_most(b.columns(2, 4)) - a.columns(0, 2).at_least(b.columns(0, 2));
}

/// For `boxes` [n, 4], best first: the factors [n] of their scores.
Term decays(const MatrixNms& matrix, const Term& boxes, const Term& pixel) {
  Writer& w = *boxes.writer;
  // A row for each better box, and a column for each worse one.
  const Term better = boxes.reshape({-1, 1, 4});
  const Term worse = boxes.reshape({1, -1, 4});
  Term iou = write_iou(better, worse, pixel);
  if (pixel) {
    // Boxes less than a pixel apart do not overlap here.
    const Term least = shared_sides(better, worse).smallest(2);
    iou = iou.only_where(least.apply("GreaterOrEqual", {w.scalar(0)}));
  }
  const Term ranks =
      boxes.with(w.add("Range", {w.integer(0), w.extent(boxes.name, 0), w.integer(1)}));
  iou = iou.only_where(ranks.reshape({1, -1, 1}).above(ranks.reshape({-1, 1, 1})));

  // The best box has no overlap of its own, so its row keeps every factor at 1 or below.
  const Term own = iou.largest(0).reshape({-1, 1, 1});
  if (matrix.gaussian)
    return ((own * own - iou * iou) * matrix.sigma).smallest(0).apply("Exp").reshape({-1});
  const Term room = own * -1 + 1;
  const Term ratios = room.above(0).apply("Where", {((iou * -1 + 1) / room).name, w.scalar(1)});
  return ratios.smallest(0).reshape({-1});
}

}  // namespace

Term write_iou(const Term& a, const Term& b, const Term& pixel) {
  const auto padded = [&](const Term& sides) { return pixel ? sides + pixel : sides; };
  const auto product = [](const Term& sides) { return sides.columns(0, 1) * sides.columns(1, 2); };
  const auto area = [&](const Term& box) {
    return product(padded(box.columns(2, 4) - box.columns(0, 2)));
  };
  const Term shared = product(padded(shared_sides(a, b)).apply("Relu"));
  return (shared / (area(a) + area(b) - shared)).only_where(shared.above(0));
}

Term write_matrix_nms(const MatrixNms& matrix, const Term& boxes, const Term& scores,
                      const Term& pixel, const std::string& scope) {
  // A round for each class, so that a matrix is only as large as one class has candidates.
  Writer body;
  body.set_scope(scope);
  const std::string class_id = body.input({scope + "/class", DType::kI64});
  const std::string going_on = body.input({scope + "/going_on", DType::kBool});
  Term row{&body, body.gather(scores.name, class_id)};
  const Term enters = row.above(std::max(matrix.least_score, 0.0F));
  row = row.only_where(enters);
  // At least one, since runtimes differ on empty tensors.
  Term count = enters.as(DType::kI64).sum(0).apply("Max", {body.ints({1})});
  if (matrix.top_k > 0) count = count.apply("Min", {body.ints({matrix.top_k})});
  const auto [best, places] = row.best(count.name);
  const Term factors = decays(matrix, row.with(body.gather(boxes.name, places.name)),
                              pixel ? row.with(pixel.name) : Term{});
  body.output(going_on, {scope + "/goes_on", DType::kBool});
  body.output(row.zeros().scattered(places, best * factors).name,
              {scope + "/scores", DType::kF32, {-1}});

  Writer& w = *scores.writer;
  const auto rounds = std::make_shared<const Network>(std::move(body).finish());
  return scores.with(
      w.add("Loop", {w.extent(scores.name, 0), w.weight(make_scalar(true))}, {{"body", rounds}}));
}

}  // namespace besra::ssd
