#include "formats/ssd/priors.hpp"

namespace besra::ssd {
namespace {

constexpr std::size_t kLongestList = 256;

std::vector<float> distinct_ratios(const PriorBox& layer) {
  std::vector<float> ratios{1};
  for (const float ratio : layer.aspect_ratios) {
    require(ratio > 0, "an aspect_ratio must be above 0, not {}", ratio);
    if (std::ranges::any_of(ratios, [&](float seen) { return std::abs(seen - ratio) < 1e-6F; })) {
      continue;
    }
    ratios.push_back(ratio);
    if (layer.flip) ratios.push_back(1 / ratio);
  }
  return {ratios.begin() + 1, ratios.end()};
}

/// Four numbers for each prior of a cell: its corners, seen from its centre.
std::vector<float> corner_offsets(const PriorBox& layer) {
  require(std::max(layer.min_sizes.size(), layer.aspect_ratios.size()) <= kLongestList,
          ErrorCode::kLimitExceeded, "has more than {} sizes or ratios", kLongestList);
  require(layer.widths.size() == layer.heights.size(), "needs a height for each width");
  require(layer.max_sizes.empty() || layer.max_sizes.size() == layer.min_sizes.size(),
          "needs a max_size for each min_size, or none");
  require(layer.min_sizes.empty() != layer.widths.empty(), "needs either min_size or width");
  std::vector<float> offsets;
  const auto add = [&](float width, float height) {
    require(width > 0 && height > 0, "a prior cannot be {} by {}", width, height);
    offsets.insert(offsets.end(), {-width / 2, -height / 2, width / 2, height / 2});
  };
  for (std::size_t i = 0; i < layer.widths.size(); ++i) add(layer.widths[i], layer.heights[i]);
  const std::vector<float> ratios = distinct_ratios(layer);
  for (std::size_t i = 0; i < layer.min_sizes.size(); ++i) {
    // The fork keeps these sizes in integers, so that is what models were trained with.
    const float side = std::trunc(layer.min_sizes[i]);
    add(side, side);
    if (!layer.max_sizes.empty()) {
      const float larger = std::sqrt(side * std::trunc(layer.max_sizes[i]));
      add(larger, larger);
    }
    for (const float ratio : ratios) add(side * std::sqrt(ratio), side / std::sqrt(ratio));
  }
  return offsets;
}

}  // namespace

std::string write_priors(Writer& w, const PriorBox& layer, const std::string& map,
                         const std::string& image, int row_axis) {
  const std::vector<float> offsets = corner_offsets(layer);
  std::string corners = w.weight(make_tensor({std::ssize(offsets) / 4, 4}, offsets));
  Names sides;
  for (const int which : {0, 1}) {
    const int axis = row_axis + 1 - which;
    const std::string cells = w.cast(w.extent(map, axis), DType::kF32);
    const std::string side = layer.image[which] > 0 ? w.scalar(layer.image[which])
                                                    : w.cast(w.extent(image, axis), DType::kF32);
    const std::string step =
        layer.step[which] > 0 ? w.scalar(layer.step[which]) : w.add("Div", {side, cells});
    const std::string places = w.add("Range", {w.scalar(0), cells, w.scalar(1)});
    const std::string centres = w.reshape(w.add("Mul", {w.affine(places, 1, layer.offset), step}),
                                          which == 0 ? Ints{-1, 1, 1} : Ints{-1, 1, 1, 1});
    const auto y = static_cast<float>(which);
    corners = w.add("Add", {corners, w.add("Mul", {centres, w.floats({1 - y, y, 1 - y, y})})});
    sides.push_back(w.reshape(side, {1}));
  }
  corners = w.add("Div", {corners, w.concat({sides[0], sides[1], sides[0], sides[1]}, 0)});
  if (layer.clip) corners = w.clip(corners, 0, 1);

  const std::size_t count = layer.variances.size();
  require(count <= 1 || count == 4, "needs one variance or four, not {}", count);
  const std::string variances = w.add(
      "Expand",
      {w.floats(count == 0 ? std::vector{0.1F} : layer.variances), w.add("Shape", {corners})});
  return w.concat({w.reshape(corners, {1, 1, -1}), w.reshape(variances, {1, 1, -1})}, 1);
}

}  // namespace besra::ssd
