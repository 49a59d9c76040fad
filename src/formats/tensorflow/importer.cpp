#include "formats/tensorflow/importer.hpp"

#include <unordered_set>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra::tensorflow {
namespace {

std::string place_of(const Node& node) {
  const int line = node.line;
  return fmt::format("{}node '{}' ({})", line > 0 ? fmt::format("line {}: ", line) : "",
                     printable(node.name), printable(node.type));
}

void check_frozen(const Node& node) {
  require(!node.type.starts_with("Variable") && node.type != "VarHandleOp", ErrorCode::kUnsupported,
          "the graph is not frozen: turn its variables into constants first");
  require(node.type != "Enter" && node.type != "Exit" && !node.type.starts_with("TensorArray"),
          ErrorCode::kUnsupported,
          "Besra lacks loops, but for those around the Object Detection API's SSD models");
}

/// Without an order, TensorFlow 1's transpose() computes the reversed one: rank - 1 - range(rank).
bool is_reversed_order(const GraphDef& graph, const Edge& edge) {
  const auto is = [&](const Edge& value, std::string_view type, std::size_t inputs) {
    return graph.at(value.node).type == type && graph.at(value.node).inputs.size() == inputs;
  };
  if (!is(edge, "Sub", 2)) return false;
  const auto& terms = graph.at(edge.node).inputs;
  return is(terms[0], "Sub", 2) && is(graph.at(terms[0].node).inputs[0], "Rank", 1) &&
         is(terms[1], "Range", 3);
}

}  // namespace

const std::string& Importer::result(const Edge& edge) const {
  const Names& results = results_.at(edge.node);
  // All results of a node that never runs are alike.
  if (results.size() == 1 && results[0].empty()) return results[0];
  require(edge.output < results.size(), ErrorCode::kUnsupported, "Besra lacks result {} of '{}'",
          edge.output, printable(edge.node));
  return results[edge.output];
}

std::string Importer::value(const Edge& edge) {
  std::vector<const Node*> waiting{&graph_.at(edge.node)};
  std::unordered_set<const Node*> opened;
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    if (results_.contains(node.name)) {
      waiting.pop_back();
      continue;
    }
    with_context(place_of(node), [&] {
      if (!opened.insert(&node).second) {
        results_[node.name] = write(node);
        return;
      }
      check_frozen(node);
      for (auto input = node.inputs.rbegin(); input != node.inputs.rend(); ++input) {
        if (results_.contains(input->node)) continue;
        waiting.push_back(&graph_.at(input->node));
        require(!opened.contains(waiting.back()), "depends on its own result");
      }
    });
  }
  return result(edge);
}

Names Importer::write(const Node& node) {
  writer.set_scope(std::string(node.name));
  if (node.type == "Placeholder") return {writer.input(node.input_info())};
  if (node.type == "Const") {
    Tensor tensor = node.value();
    // A file can spell a huge tensor of one repeated value in a few bytes.
    listed_elements_ += tensor.size();
    require(listed_elements_ <= limits::kDerivedBytes, ErrorCode::kLimitExceeded,
            "the constants are past the limit of {} elements", limits::kDerivedBytes);
    return {writer.weight(std::move(tensor))};
  }
  Operation operation = node.operation();
  dtypes_[node.name] = operation.dtype;
  for (const Edge& input : node.inputs) operation.inputs.push_back(result(input));
  if (node.type == "Merge") {
    std::erase(operation.inputs, "");
    return {operation.inputs.empty() ? "" : operation[0]};
  }
  if (std::ranges::count(operation.inputs, "") > 0) return {""};
  if (node.type == "Switch") {
    const bool taken = translator_.constant_ints(operation[1]) != Ints{0};
    return {taken ? "" : operation[0], taken ? operation[0] : ""};
  }
  if (node.type == "Transpose" && node.inputs.size() == 2 &&
      is_reversed_order(graph_, node.inputs[1])) {
    return {writer.add("Transpose", {operation[0]})};
  }
  y_first_ |= operation.flag("loc_pred_transposed");
  if (node.type == "DetectionOutput" && y_first_) operation.attributes["loc_pred_transposed"] = 1;
  return translator_.translate(operation);
}

void Importer::add_output(const Node& node) {
  const std::string made = value({node.name});
  if (!made.empty()) writer.output(made, {std::string(node.name), dtypes_[node.name]});
}

Model Importer::finish() && {
  model.network = std::move(writer).finish();
  require(!model.network.inputs.empty() && !model.network.outputs.empty(),
          "the graph has no input or no output");
  return std::move(model);
}

}  // namespace besra::tensorflow
