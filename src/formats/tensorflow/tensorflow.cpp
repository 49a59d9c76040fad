#include "formats/tensorflow/tensorflow.hpp"

#include <set>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "formats/ssd/pixels.hpp"
#include "formats/tensorflow/detection_api.hpp"
#include "formats/tensorflow/importer.hpp"

namespace besra {
namespace tensorflow {
namespace {

GraphDef parse(const ModelFile& file, bool text) {
  return with_context(file.name, [&] {
    refuse_placeholder(file.bytes);
    return GraphDef(file.bytes, text);
  });
}

/// The outputs are the nodes that nothing reads.
Model read_plain_graph(const GraphDef& graph) {
  static const std::set<std::string_view> kNoResults{"Assert", "Const", "NoOp", "Placeholder"};
  std::set<std::string_view> read;
  for (const Node& node : graph.nodes()) {
    for (const Edge& input : node.inputs) read.insert(input.node);
  }
  Importer importer(graph);
  for (const Node& node : graph.nodes()) {
    if (!read.contains(node.name) && !kNoResults.contains(node.type)) importer.add_output(node);
  }
  return std::move(importer).finish();
}

Model read_opencv_graph(const GraphDef& graph, const Node& output) {
  Importer importer(graph);
  // OpenCV feeds floats, whatever the graph declares.
  if (const Node* input = graph.first("Placeholder")) {
    TensorInfo info = input->input_info();
    info.dtype = DType::kF32;
    info.shape[0] = 1;
    importer.replace(*input, importer.writer.input(info));
  }
  importer.add_output(output);
  Model model = std::move(importer).finish();
  if (ssd::is_opencv_face_detector(model.network)) ssd::assume_caffe_pixels(model);
  return model;
}

Model read_graph(const GraphDef& graph) {
  if (const Node* output = graph.first("DetectionOutput")) return read_opencv_graph(graph, *output);
  return is_detection_api_export(graph) ? read_detection_api_export(graph)
                                        : read_plain_graph(graph);
}

Model read_pair(const ModelFile& text, const ModelFile& binary) {
  const GraphDef weights = parse(binary, false);
  GraphDef graph = parse(text, true);
  graph.fall_back_on(weights);
  Model model = with_context(text.name, [&] { return read_graph(graph); });
  model.notes.push_back(
      fmt::format("model: the graph of {}, with the weights of {}", text.name, binary.name));
  return model;
}

/// The text graph beside a frozen one that makes a detector of it. Others there are label maps, or
/// the graph that was trained.
std::optional<ModelFile> find_text_graph(const ModelFiles& files) {
  std::vector<ModelFile> found;
  for (const fs::path& path : files.beside({".pbtxt"})) {
    ModelFile file{path.string(), as_utf8(files.open(path), path.string())};
    if (file.bytes.text().find("DetectionOutput") == std::string_view::npos) continue;
    if (path.stem() == files.path().stem()) return file;
    found.push_back(std::move(file));
  }
  require(found.size() <= 1, ErrorCode::kIo,
          "{}: could go with any of {} text graphs. Name one, and this file with --weights",
          files.model().name, found.size());
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

bool is_self_contained(const GraphDef& graph) {
  return std::ranges::all_of(graph.nodes(), [&](const Node& node) {
    return std::ranges::all_of(node.inputs,
                               [&](const Edge& input) { return graph.find(input.node); });
  });
}

}  // namespace
}  // namespace tensorflow

Model read_tensorflow(const ModelFiles& files) {
  using namespace tensorflow;
  const ModelFile& file = files.model();
  const bool text = files.kind() == FileKind::kTensorFlowText;
  const GraphDef graph = parse(file, text);
  if (files.has_weights() || (text && !is_self_contained(graph))) {
    const ModelFile other = files.named_partner({".pb"});
    return text ? read_pair(file, other) : read_pair(other, file);
  }
  if (!text && !is_detection_api_export(graph)) {
    if (const auto companion = find_text_graph(files)) return read_pair(*companion, file);
  }
  return with_context(file.name, [&] { return read_graph(graph); });
}

}  // namespace besra
