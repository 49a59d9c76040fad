#include "export/raise_counted.hpp"

namespace besra {
namespace {

std::string true_places(Writer& w, const std::string& flags) {
  return w.reshape(w.add("NonZero", {flags}), {-1});
}

std::string integer_zeros(Writer& w, int64_t size) {
  return w.add("Expand", {w.integer(0), w.ints({size})});
}

/// The places with zeros after them, and their count.
Names padded_places(Writer& w, const std::string& places, int64_t size) {
  const std::string padded = w.concat({places, integer_zeros(w, size)}, 0);
  return {w.add("Slice", {padded, w.ints({0}), w.ints({size})}), w.add("Size", {places})};
}

}  // namespace

Names write_compact(Writer& w, const std::string& flags, int64_t size) {
  return padded_places(w, true_places(w, flags), size);
}

Names write_nms(Writer& w, const op::Nms& nms, const std::string& boxes, const std::string& scores,
                const Shape& scores_shape) {
  const int64_t images = scores_shape[0];
  const int64_t classes = scores_shape[1];
  // Rows of image, class and box, which are in order of image and class.
  const std::string rows = w.add("NonMaxSuppression", {boxes, scores, w.ints({nms.limit}),
                                                       w.floats({nms.iou}), w.floats({nms.score})});
  const auto column = [&](int64_t which) { return w.gather(rows, w.integer(which), 1); };
  if (images * classes == 1) {
    const Names kept = padded_places(w, column(2), nms.limit);
    return {w.reshape(kept[0], {1, 1, nms.limit}), w.reshape(kept[1], {1, 1})};
  }
  const std::string group =
      w.add("Add", {w.add("Mul", {column(0), w.integer(classes)}), column(1)});
  const auto numbers = [&](const std::string& count) {
    return w.add("Range", {w.integer(0), count, w.integer(1)});
  };
  const std::string belongs =
      w.add("Equal", {w.unsqueeze(group, {1}), numbers(w.integer(images * classes))});
  const std::string counts =
      w.add("ReduceSum", {w.cast(belongs, DType::kI64), w.ints({0})}, {{"keepdims", int64_t{0}}});
  const std::string firsts = w.add("CumSum", {counts, w.integer(0)}, {{"exclusive", int64_t{1}}});
  const std::string rank =
      w.add("Sub", {numbers(w.add("Size", {group})), w.gather(firsts, group, 0)});
  const std::string slot = w.add("Add", {w.add("Mul", {group, w.integer(nms.limit)}), rank});
  const std::string places =
      w.add("ScatterElements", {integer_zeros(w, images * classes * nms.limit), slot, column(2)});
  return {w.reshape(places, {images, classes, nms.limit}), w.reshape(counts, {images, classes})};
}

std::string write_roi_align(Writer& w, const op::RoiAlign& align, const Names& inputs,
                            std::span<const TensorType> types) {
  const auto [rows, columns] = align.size;
  std::string result = w.add(
      "Expand", {w.floats({0}), w.ints({types[0].shape[0], types[2].shape[3], rows, columns})});
  int64_t first = 0;
  for (std::size_t map = 2; map < inputs.size(); ++map) {
    const int64_t count = types[map].shape[0];
    const std::string image = w.add("Sub", {inputs[1], w.integer(first)});
    const std::string own =
        true_places(w, w.add("And", {w.add("Less", {w.integer(-1), image}),
                                     w.add("Less", {image, w.integer(count)})}));
    const std::string cut =
        w.add("RoiAlign", {inputs[map], w.gather(inputs[0], own, 0), w.gather(image, own, 0)},
              {{"output_height", int64_t{rows}},
               {"output_width", int64_t{columns}},
               {"sampling_ratio", int64_t{align.samples}},
               {"spatial_scale", align.scales[map - 2]},
               {"coordinate_transformation_mode",
                align.half_pixel ? "half_pixel" : "output_half_pixel"}});
    result = w.add("ScatterND", {result, w.reshape(own, {-1, 1}), cut});
    first += count;
  }
  return result;
}

}  // namespace besra
