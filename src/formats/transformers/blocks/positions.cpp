#include "formats/transformers/blocks/positions.hpp"

#include <cmath>
#include <numbers>

#include "core/error.hpp"

namespace besra::transformers {

Value sine_embedding(Layers& net, const Value& places, int64_t features, float temperature) {
  require(features % 2 == 0, "a sine embedding cannot have {} features, an odd number", features);
  std::vector<float> frequencies(features);
  std::vector<float> phases(features);
  for (int64_t i = 0; i < features; ++i) {
    const double exponent = static_cast<double>(i - i % 2) / static_cast<double>(features);
    frequencies[i] = static_cast<float>(2 * std::numbers::pi / std::pow(temperature, exponent));
    phases[i] = i % 2 == 0 ? 0 : std::numbers::pi_v<float> / 2;
  }
  const Value column = net.unsqueeze(places, {3});
  const Value angles = net.product(column, net.floats(frequencies, {features}));
  return net.reshape(net.add("Sin", {net.sum(angles, net.floats(phases, {features}))}), {0, 0, -1});
}

Value cells_on_picture(Layers& net, const Value& map, const Value& pixel_mask) {
  net.set_scope("pixel_mask");
  if (pixel_mask.empty()) {
    const Value shape = net.concat({net.ints({1}), net.extents(map, 2, 2), net.ints({1})}, 0);
    return net.add("Expand", {net.scalar(1), shape});
  }
  Value mask = net.to_float(pixel_mask);
  const auto number = [&](int64_t value) { return net.weight(make_scalar(value)); };
  for (const int64_t axis : {1, 2}) {
    const Value cells = net.add("Squeeze", {net.extents(map, axis + 1)});
    const Value all = net.add("Range", {number(0), cells, number(1)});
    const Value pixels = net.add("Div", {net.product(all, net.extents(mask, axis)), cells});
    mask = net.add("Gather", {mask, pixels}, {{"axis", axis}});
  }
  return net.reshape(mask, {0, 0, 0, 1});
}

Value cell_places(Layers& net, const Value& mask, float first) {
  std::vector<Value> shares;
  for (const int64_t axis : {1, 2}) {
    const Value counts = net.add("CumSum", {mask, net.weight(make_scalar(axis))});
    const Value total = net.add("ReduceSum", {mask, net.ints({axis})});
    const Value places = net.shifted(counts, first - 1);
    shares.push_back(net.add("Div", {places, net.add("Max", {total, net.scalar(1)})}));
  }
  return net.reshape(net.concat(shares, 3), {0, -1, 2});
}

}  // namespace besra::transformers
