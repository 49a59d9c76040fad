#include "export/detector.hpp"

#include "export/picture.hpp"
#include "export/raise.hpp"
#include "export/select.hpp"
#include "heads/heads.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

/// Without the passes that only Besra's own kernels gain from.
Graph tidied(Graph graph) {
  for (const auto pass : {simplify, sink_transposes, recognize_activations, recognize_layer_norm,
                          fuse_epilogues, simplify}) {
    graph = pass(graph);
  }
  return graph;
}

Names write_network(Writer& w, const DetectionGraph& source, const Term& pixels) {
  const Size size = source.input_size;
  const Placement filling{.source = size, .input = size, .resized = size};
  std::vector<Raised> inputs;
  for (const TensorType& type : source.graph.types(source.graph.inputs())) {
    const InputRole role = source.input_roles[inputs.size()];
    inputs.push_back(
        role <= InputRole::kImageChannelsLast
            ? Raised{pixels.name, {0, 3, 1, 2}}
            : Raised{w.weight(side_input(role, type, filling)), axes_in_order(type.rank())});
  }
  return raise(w, source.graph, inputs);
}

/// Rotated boxes are not clipped, since their corners are those before turning.
void map_to_source(Decoded& decoded, const Picture& picture) {
  const auto twice = [](const Term& pair) { return join({pair, pair}, 0); };
  decoded.boxes = (decoded.boxes - twice(picture.offset)) / twice(picture.scale);
  if (!decoded.angles)
    decoded.boxes = decoded.boxes.apply("Relu").apply("Min", {twice(picture.source_size).name});
  if (const Term& points = decoded.keypoints) {
    decoded.keypoints =
        join({(points.columns(0, 2) - picture.offset) / picture.scale, points.columns(2, 3)}, -1);
  }
}

void output(const Term& value, std::string name, const Shape& shape, DType dtype = DType::kF32) {
  value.writer->output(value.reshape(shape).name, {std::move(name), dtype, shape});
}

void output_all(const Decoded& all) {
  const int64_t n = all.count;
  output(all.boxes, "boxes", {1, n, 4});
  output(all.scores, "scores", {1, n, all.classes});
  if (all.angles) output(all.angles, "angles", {1, n});
  if (all.keypoints) output(all.keypoints, "keypoints", {1, n, all.keypoint_count, 3});
  if (!all.mask_weights) return;
  output(all.mask_weights, "mask_weights", {1, n, all.mask_channels});
  output(all.prototypes, "prototypes",
         {1, all.mask_channels, all.prototype_size.height, all.prototype_size.width});
}

void output_selected(const Decoded& all, const Selected& selected) {
  Writer& w = *all.boxes.writer;
  const int64_t k = selected.capacity;
  const Term& is_filled = selected.is_filled;
  const auto rows = [&](const Term& value) {
    return value.reshape({all.count, -1})
        .apply("Gather", {selected.candidates})
        .only_where(is_filled.reshape({k, 1}));
  };
  const auto as_int = [&](const Term& value) {
    return value.with(w.cast(value.name, DType::kI32));
  };
  output(as_int(is_filled).sum(0), "count", {1}, DType::kI32);
  output(rows(all.boxes), "boxes", {1, k, 4});
  output(selected.scores, "scores", {1, k});
  output(as_int(is_filled.apply("Where", {selected.class_ids, w.integer(-1)})), "class_ids", {1, k},
         DType::kI32);
  if (all.angles) output(rows(all.angles), "angles", {1, k});
  if (all.keypoints) output(rows(all.keypoints), "keypoints", {1, k, all.keypoint_count, 3});
  if (!all.mask_weights) return;
  const Term logits = rows(all.mask_weights)
                          .apply("MatMul", {all.prototypes.reshape({all.mask_channels, -1}).name});
  output(logits, "masks", {1, k, all.prototype_size.height, all.prototype_size.width});
}

/// Besra goes on placing the picture itself, after which the network's own resizing does nothing.
Preprocess for_rgb_bytes(Preprocess preprocess) {
  if (preprocess.channels == 1) {
    preprocess.pad.fill(preprocess.pad[0]);
  } else if (preprocess.color == ColorOrder::kBgr) {
    std::ranges::reverse(preprocess.pad);
  }
  preprocess.channels = 3;
  preprocess.color = ColorOrder::kRgb;
  preprocess.mean.fill(0);
  preprocess.std.fill(1);
  return preprocess;
}

}  // namespace

Model as_whole_detector(const Model& model, const ExportOptions& with) {
  const Preprocess& preprocess = *model.preprocess;
  const Size size = preprocess.size;
  require(size != Size{}, ErrorCode::kInvalidArgument,
          "the input follows each image's size, but decoding is written for one: give --size");
  DetectionGraph source = read_detection_graph(model, size);
  source.graph = tidied(taking_pixels(source.graph, model));

  Writer w;
  std::optional<Picture> picture;
  if (with.preprocess)
    picture = write_preprocess({&w, w.input({"image", DType::kU8, {1, -1, -1, 3}})}, preprocess);
  const Shape planes{1, preprocess.channels, size.height, size.width};
  const Term pixels =
      picture ? picture->pixels : Term{&w, w.input({"images", DType::kF32, planes})};
  Decoded decoded = write_decoding(w, source, write_network(w, source, pixels));
  std::optional<Selected> selected;
  if (with.nms) selected = write_selection(decoded, model.head);
  w.set_scope("results");
  if (picture) {
    require(!decoded.angles || preprocess.resize != ResizeMode::kStretch, ErrorCode::kUnsupported,
            "stretching would shear the rotated boxes: give another --resize");
    map_to_source(decoded, *picture);
  }
  if (selected) {
    output_selected(decoded, *selected);
  } else {
    output_all(decoded);
  }
  if (picture && decoded.mask_weights)
    output(join({picture->offset, picture->scale}, 0), "placement", {1, 4});

  return {.format = model.format,
          .network = std::move(w).finish(),
          .input_roles = {picture ? InputRole::kImageChannelsLast : InputRole::kImage},
          .preprocess = picture ? for_rgb_bytes(preprocess) : preprocess,
          .head = {.family = "besra",
                   .classes = model.head.classes,
                   .defaults = model.head.defaults,
                   .clustering = model.head.clustering},
          .labels = model.labels,
          .settled = true};
}

}  // namespace besra
