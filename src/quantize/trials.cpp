#include "quantize/trials.hpp"

#include <set>

#include "graph/rewrite.hpp"
#include "heads/heads.hpp"
#include "passes/passes.hpp"
#include "quantize/targets.hpp"

namespace besra::quantize {
namespace {

constexpr int kCheckpoints = 16;
constexpr int64_t kMostKeptBytes = int64_t{1} << 29;

DetectionGraph unoptimized(const Model& model, Size size) {
  DetectionGraph result = read_detection_graph(model, size);
  result.graph = taking_pixels(result.graph, model);
  return result;
}

/// Cuts the graph's arithmetic into equal parts, and takes from each the place where the least is
/// live. Gives the names of the values that are live there, within `room` bytes.
std::vector<std::string> checkpoint_values(const Graph& graph, int64_t room) {
  const auto bytes_of_value = [&](ValueId id) {
    return static_cast<int64_t>(graph.type(id).byte_size());
  };
  const int count = static_cast<int>(graph.nodes().size());
  std::vector<int> last_reader(graph.values().size(), -1);
  for (int i = 0; i < count; ++i) {
    for (const ValueId id : graph.nodes()[i].inputs) last_reader[id] = i;
  }
  for (const ValueId id : graph.outputs()) last_reader[id] = count;

  std::map<int, std::pair<int64_t, int>, std::greater<>> narrowest;  // By part: bytes, and node.
  const double part_flops = (count_flops(graph) + 1) / kCheckpoints;
  std::vector<int64_t> freed(count + 1);
  int64_t live = 0;
  double flops = 0;
  for (int i = 0; i < count; ++i) {
    const Node& node = graph.nodes()[i];
    for (const ValueId id : node.outputs) {
      live += bytes_of_value(id);
      freed[std::max(last_reader[id], i)] += bytes_of_value(id);
    }
    live -= freed[i];
    flops += count_flops(graph, node);
    if (graph.value(node.output()).name.empty()) continue;
    auto& best = narrowest.try_emplace(static_cast<int>(flops / part_flops), live, i).first->second;
    if (live < best.first) best = {live, i};
  }

  // Later checkpoints save more, so they come first.
  std::set<std::string> names;
  for (const auto& [part, best] : narrowest) {
    const auto [bytes, node] = best;
    if (bytes > room) continue;
    for (ValueId id = 0; id <= graph.nodes()[node].outputs.back(); ++id) {
      const Value& value = graph.value(id);
      if (value.producer >= 0 && last_reader[id] > node && !value.name.empty() &&
          value.type.dtype == DType::kF32 && names.insert(value.name).second) {
        room -= bytes_of_value(id);
      }
    }
  }
  return {names.begin(), names.end()};
}

/// `graph` with the `kept` values as further inputs. Those that no rounding comes before take the
/// place of the nodes that made them.
Graph resumed(const Graph& graph, const std::vector<std::string>& kept,
              std::span<const Tensor> values) {
  Rewriter rewriter(graph);
  std::map<std::string_view, ValueId> inputs;
  for (std::size_t i = 0; i < kept.size(); ++i) {
    inputs[kept[i]] = rewriter.target().add_input(kept[i], type_of(values[i]));
  }
  std::vector<bool> is_changed(graph.values().size());
  for (const Node& node : graph.nodes()) {
    const bool changes =
        node.as<op::Quantize>() != nullptr ||
        std::ranges::any_of(node.inputs, [&](ValueId id) { return is_changed[id]; });
    rewriter.copy(node);
    for (const ValueId id : node.outputs) {
      is_changed[id] = changes;
      const auto input = inputs.find(graph.value(id).name);
      if (!changes && input != inputs.end() &&
          rewriter.target().type(input->second) == graph.type(id)) {
        rewriter.bind(id, input->second);
      }
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace

Trials::Trials(const Model& model, const SampleRunner& runner, const std::vector<fs::path>& images)
    : backend_(runner.backend()) {
  const auto exposing_checkpoints = [&](Size size) {
    size_ = size;
    DetectionGraph result = unoptimized(model, size);
    kept_ = checkpoint_values(result.graph, kMostKeptBytes / std::ssize(images));
    const std::map<std::string, ValueId> ids = ids_by_name(result.graph);
    std::vector<ValueId> outputs = result.graph.outputs();
    for (const std::string& name : kept_) outputs.push_back(ids.at(name));
    result.graph.set_outputs(std::move(outputs));
    result.graph = optimize(result.graph);
    return result;
  };
  const auto keep = [&](const DetectionGraph& graph, std::span<const Tensor> outputs,
                        const Sample& sample) {
    Reference& reference = references_.emplace_back(Reference{.placement = sample.placement});
    for (const auto part : {std::span(sample.inputs), outputs.last(kept_.size())}) {
      for (const Tensor& value : part) reference.values.push_back(value.clone());
    }
    reference.detections =
        decode_detections(graph.decoding, outputs, sample.placement, model.head.defaults);
  };
  runner.run(images, exposing_checkpoints, keep);
}

double Trials::loss_of(const Model& quantized) const {
  const DetectionGraph whole = unoptimized(quantized, size_);
  const Graph graph =
      optimize(resumed(whole.graph, kept_, std::span(references_[0].values).last(kept_.size())));
  const std::unique_ptr<Program> program = backend_.compile(graph);
  const std::vector<Tensor> outputs = allocate(graph.types(graph.outputs()));
  Movement movement;
  for (const Reference& reference : references_) {
    program->run(reference.values, outputs);
    movement.add(
        reference.detections,
        decode_detections(whole.decoding, outputs, reference.placement, quantized.head.defaults));
  }
  return movement.loss();
}

}  // namespace besra::quantize
