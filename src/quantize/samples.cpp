#include "quantize/samples.hpp"

#include "core/text.hpp"
#include "heads/heads.hpp"
#include "image/folder.hpp"
#include "image/read_ahead.hpp"
#include "plan/host_pipeline.hpp"

namespace besra::quantize {

std::vector<fs::path> list_samples(const std::vector<fs::path>& sources, bool recursive) {
  std::vector<fs::path> paths;
  for (const fs::path& source : sources) {
    if (lowercase(source.extension().string()) != ".txt") {
      std::ranges::move(list_images(source, recursive), std::back_inserter(paths));
      continue;
    }
    const std::size_t before = paths.size();
    const std::string text = read_text(source);
    for (const std::string_view line : split_lines(text)) {
      if (!trim(line).empty()) paths.push_back(source.parent_path() / trim(line));
    }
    require(paths.size() > before, "{}: this list names no images", source.string());
  }
  return paths;
}

std::vector<fs::path> some_of(const std::vector<fs::path>& paths, std::size_t count) {
  std::vector<fs::path> some(std::min(count, paths.size()));
  for (std::size_t i = 0; i < some.size(); ++i) some[i] = paths[i * paths.size() / some.size()];
  return some;
}

PlacedImage SampleRunner::placed(const Image& image, const fs::path& path) const {
  return with_context(path.string(),
                      [&] { return place(preprocess_, with_defaults({image}, fixed_)); });
}

Placement SampleRunner::placement_of(const fs::path& path) const {
  const std::vector<fs::path> paths{path};
  return placed(ReadAhead(paths, 1, reading_).next(), path).placement;
}

std::vector<fs::path> SampleRunner::sorted_by_size(const std::vector<fs::path>& paths) const {
  if (overridden(preprocess_, fixed_.preprocess).size != Size{}) return paths;
  std::multimap<std::pair<int, int>, fs::path> by_size;
  for (const fs::path& path : paths) {
    const Size size = placement_of(path).input;
    by_size.emplace(std::pair(size.width, size.height), path);
  }
  std::vector<fs::path> sorted;
  sorted.reserve(paths.size());
  for (const auto& [size, path] : by_size) sorted.push_back(path);
  return sorted;
}

SampleRunner SampleRunner::at_size_of(const fs::path& path) const {
  SampleRunner result = *this;
  if (preprocess_.size == Size{}) result.preprocess_.stretch_to = placement_of(path).resized;
  return result;
}

void SampleRunner::run(const std::vector<fs::path>& paths, const MakeGraph& make,
                       const Visit& visit) const {
  DetectionGraph graph;
  std::unique_ptr<Program> program;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  ReadAhead images(paths, 1, reading_);
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const Image image = images.next();
    const PlacedImage placed = this->placed(image, paths[i]);
    if (program == nullptr || graph.input_size != placed.placement.input) {
      program.reset();
      outputs.clear();
      graph = make(placed.placement.input);
      program = backend_.compile(graph.graph);
      inputs = allocate(graph.graph.types(graph.graph.inputs()));
      outputs = allocate(graph.graph.types(graph.graph.outputs()));
    }
    fill_inputs(graph, placed, inputs, pool_);
    program->run(inputs, outputs);
    visit(graph, outputs, {inputs, placed.placement});
  }
}

std::vector<ImageDetections> SampleRunner::detect(const std::vector<fs::path>& paths,
                                                  const Model& model) const {
  std::vector<ImageDetections> found;
  run(
      paths, [&](Size size) { return make_detection_graph(model, size); },
      [&](const DetectionGraph& graph, std::span<const Tensor> outputs, const Sample& sample) {
        found.push_back(
            decode_detections(graph.decoding, outputs, sample.placement, model.head.defaults));
      });
  return found;
}

}  // namespace besra::quantize
