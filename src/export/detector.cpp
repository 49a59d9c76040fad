#include "export/detector.hpp"

#include "detect/exported_values.hpp"
#include "export/calibrate.hpp"
#include "export/obstacles.hpp"
#include "export/raise.hpp"
#include "export/select.hpp"
#include "heads/heads.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

/// Masks that hold more numbers than this would take gigabytes in every run.
constexpr int64_t kMostMaskElements = int64_t{1} << 28;

/// Without the passes that only Besra's own kernels gain from.
Graph tidied(Graph graph) {
  for (const auto pass : {simplify, sink_transposes, recognize_activations, recognize_layer_norm}) {
    graph = pass(graph);
  }
  return simplify(fuse_epilogues(graph));
}

Names write_network(Writer& w, const DetectionGraph& source, const Picture& picture) {
  std::vector<Raised> inputs;
  for (const TensorType& type : source.graph.types(source.graph.inputs())) {
    const InputRole role = source.input_roles[inputs.size()];
    inputs.push_back(role <= InputRole::kImageChannelsLast
                         ? Raised{picture.pixels.name, {0, 3, 1, 2}}
                         : Raised{write_side_input(role, type, picture, source.input_size).name,
                                  axes_in_order(type.rank())});
  }
  return raise(w, source.graph, inputs);
}

/// Rotated boxes are not clipped, since their corners are those before turning.
Decoded in_source(Decoded decoded, const Picture& picture) {
  const auto mapped = [&](const Term& points) {
    return decoded.in_source ? points : (points - picture.offset) / picture.scale;
  };
  Term low = mapped(decoded.boxes.columns(0, 2));
  Term high = mapped(decoded.boxes.columns(2, 4));
  if (!decoded.angles) {
    low = low.apply("Relu").at_most(picture.source_size);
    high = high.at_least(low).at_most(picture.source_size);
  }
  decoded.boxes = join({low, high}, -1);
  if (const Term& points = decoded.keypoints)
    decoded.keypoints = join({mapped(points.columns(0, 2)), points.columns(2, 3)}, -1);
  return decoded;
}

void output(const Term& value, std::string name, const Shape& shape, DType dtype = DType::kF32) {
  value.writer->output(value.reshape(shape).name, {std::move(name), dtype, shape});
}

void output_all(const Decoded& all, const std::optional<ScoreCalibration>& calibration) {
  const int64_t n = all.count;
  output(all.boxes, "boxes", {1, n, 4});
  output(calibration ? write_calibration(all.scores, all.classes, *calibration) : all.scores,
         "scores", {1, n, all.classes});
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
  const auto [width, height] = all.prototype_size;
  require(k * width * height <= kMostMaskElements, ErrorCode::kUnsupported,
          "the graph cannot give {} masks of {}x{}: give a lower --max-detections", k, width,
          height);
  const Term logits = rows(all.mask_weights)
                          .apply("MatMul", {all.prototypes.reshape({all.mask_channels, -1}).name});
  output(logits, "masks", {1, k, height, width});
}

/// Besra goes on placing the picture itself: see fed_past_placement().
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

Model as_whole_detector(const Model& given, const ExportOptions& with) {
  const Model model = exported::fed_past_placement(given);
  // The export has one size, and takes the image as its first layer does.
  Preprocess preprocess = *model.preprocess;
  preprocess.pad_stride = 0;
  preprocess.graph_size = {};
  const Size size = preprocess.size;
  require(size != Size{}, ErrorCode::kUnsupported,
          "the input follows each image's size, but decoding is written for one: give --size");
  DetectionGraph source = read_detection_graph(model, size);
  source.graph = tidied(taking_pixels(source.graph, model));
  refuse_other_results(model, source, with);

  Writer w;
  const Shape planes{1, preprocess.channels, size.height, size.width};
  const Picture picture =
      with.preprocess
          ? write_preprocess({&w, w.input({"image", DType::kU8, {1, -1, -1, 3}})}, preprocess)
          : filling_picture({&w, w.input({"images", DType::kF32, planes})}, size);
  const Head& head = model.head;
  const Names outputs = write_network(w, source, picture);
  const bool needs_size = source.decoding.space == Decoding::Space::kSourceFractions &&
                          preprocess.resize != ResizeMode::kStretch;
  const Term source_size = needs_size ? write_side_input(InputRole::kSourceSizeWh,
                                                         {DType::kF32, {1, 1, 2}}, picture, size)
                                      : Term{};
  const Decoded decoded =
      write_decoding(w, source, outputs, head.defaults.top_k_per_level, source_size);
  w.set_scope("results");
  const Decoded reported = with.nms || with.preprocess ? in_source(decoded, picture) : decoded;
  if (with.nms) {
    output_selected(reported, write_selection(decoded, reported.boxes, head, picture));
  } else {
    output_all(reported, head.score_calibration);
  }
  if (with.preprocess && decoded.mask_weights)
    output(join({picture.offset, picture.scale}, 0), "placement", {1, 4});

  return {.format = model.format,
          .network = std::move(w).finish(),
          .input_roles = {with.preprocess ? InputRole::kImageChannelsLast : InputRole::kImage},
          .preprocess = with.preprocess ? for_rgb_bytes(preprocess) : preprocess,
          .head = {.family = "besra",
                   .classes = head.classes,
                   .defaults = head.defaults,
                   .clustering = head.clustering,
                   .stated = head.stated,
                   .score_calibration = head.score_calibration},
          .labels = model.labels,
          .settled = true,
          .evidence = model.evidence};
}

}  // namespace besra
