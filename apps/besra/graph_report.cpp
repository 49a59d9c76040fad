#include "graph_report.hpp"

#include "core/text.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"
#include "passes/counted_rows.hpp"
#include "passes/passes.hpp"

namespace besra::cli {
namespace {

/// What the epilogue of a convolution does, in order.
std::string describe_fused(const op::Conv& conv) {
  std::vector<std::string_view> steps;
  if (conv.residual == op::Conv::kBeforeActivation) steps.emplace_back("residual");
  if (conv.activation.kind != op::Unary::kIdentity) steps.push_back(name_of(Op(conv.activation)));
  if (conv.residual == op::Conv::kAfterActivation) steps.emplace_back("residual");
  return fmt::format("{}", fmt::join(steps, ", "));
}

/// A value by its number, or a constant by its type.
std::string list_values(const Graph& graph, const std::vector<ValueId>& ids, bool with_types) {
  std::vector<std::string> items;
  for (const ValueId id : ids) {
    const std::string type = to_string(graph.type(id));
    items.push_back(graph.constant(id) ? type
                                       : fmt::format("%{}{}", id, with_types ? ' ' + type : ""));
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

/// A line for each node, and under it what was fused, what was not, and why.
std::string describe_nodes(const Graph& graph) {
  const Declined declined = find_declined_fusions(graph);
  const std::vector<CountedRows> counted = find_counted_rows(graph);
  std::string text = fmt::format("inputs {}\n", list_values(graph, graph.inputs(), true));
  for (std::size_t i = 0; i < graph.nodes().size(); ++i) {
    const Node& node = graph.nodes()[i];
    text +=
        fmt::format("{} = {}({})  {}\n", list_values(graph, node.outputs, true), name_of(node.op),
                    list_values(graph, node.inputs, false), printable(node.name));
    const auto* conv = node.as<op::Conv>();
    if (const std::string fused = conv != nullptr ? describe_fused(*conv) : ""; !fused.empty()) {
      text += fmt::format("    fused: {}\n", fused);
    }
    if (counted[i] && node.as<op::Reshape>() == nullptr)
      text += fmt::format("    counted: %{} of {} rows\n", counted[i].count, counted[i].capacity);
    if (const auto reason = declined.find(node.output()); reason != declined.end()) {
      text += fmt::format("    declined: {}\n", reason->second);
    }
  }
  return text + fmt::format("outputs {}\n", list_values(graph, graph.outputs(), false));
}

}  // namespace

std::string describe_graph(const Survey& found, Size source) {
  const Model& model = found.model;
  require(found.input_shapes.has_value(), ErrorCode::kInvalidArgument,
          "the graph depends on the input's size: give --size");
  std::string text;
  if (found.head_problem.empty()) {
    const auto head = model.evidence.find("head");
    text = fmt::format("As a detector, with the head {}{}\n", model.head.family,
                       head == model.evidence.end() ? "" : ": " + printable(head->second.reason));
    return text + describe_nodes(
                      make_detection_graph(model, place(*model.preprocess, source).input).graph);
  }
  text = fmt::format("As bare tensors: {}\n", printable(split_lines(found.head_problem).front()));
  const Lowered lowered = lower(model.network, *found.input_shapes);
  text += describe_nodes(optimize(lowered.graph));
  if (lowered.interpreted) {
    text += fmt::format("{} more layers are interpreted on these\n",
                        lowered.interpreted->layers.size());
  }
  return text;
}

}  // namespace besra::cli
