#include <map>

#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"
#include "passes/strided_view.hpp"

namespace besra {
namespace {

/// The values from which attention's inputs are made with no product or rounding in between.
std::vector<bool> find_attention_sources(const Graph& graph) {
  std::vector<bool> feeds(graph.values().size());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const bool attends =
        node->as<op::Attention>() != nullptr || node->as<op::DeformableAttention>() != nullptr;
    const bool ends = node->as<op::Conv>() != nullptr || node->as<op::Quantize>() != nullptr;
    if (!attends && (ends || !feeds[node->output()])) continue;
    for (const ValueId id : node->inputs) feeds[id] = true;
  }
  return feeds;
}

bool is_projection(const Graph& graph, const Node& node, const std::vector<bool>& feeds) {
  return feeds[node.output()] && is_linear_layer(graph, node) &&
         node.as<op::Conv>()->residual == op::Conv::kNoResidual;
}

/// The columns that `view` takes from each of its root's rows in turn; none if it does otherwise.
std::vector<int64_t> columns_taken(const Graph& graph, const StridedView& view, int64_t size) {
  const int64_t width = graph.shape(view.root).back();
  const int64_t rows = graph.type(view.root).size() / width;
  const auto axes =
      size % rows == 0 ? split_by_axes(view.modes, {rows, size / rows}) : std::nullopt;
  if (!axes || (*axes)[0] != coalesced({{rows, width}}) || size / rows > width) return {};
  std::vector<int64_t> columns{view.offset};
  for (const Mode& mode : (*axes)[1]) {
    std::vector<int64_t> finer;
    for (const int64_t column : columns) {
      for (int64_t i = 0; i < mode.extent; ++i) finer.push_back(column + i * mode.stride);
    }
    columns = std::move(finer);
  }
  return columns;
}

/// A new order for the filters of a product, in which what each reader takes lies together.
struct Regrouping {
  std::vector<int64_t> filters;
  std::map<std::vector<int64_t>, int64_t> starts;  ///< By the columns that are taken.
  bool is_needed = false;
  bool is_possible = true;

  /// Where the columns will start.
  int64_t place(const std::vector<int64_t>& columns) {
    const auto [entry, is_new] = starts.emplace(columns, std::ssize(filters));
    if (is_new) filters.insert(filters.end(), columns.begin(), columns.end());
    is_possible &= !columns.empty();
    is_needed |= std::ranges::adjacent_find(
                     columns, [](int64_t a, int64_t b) { return b != a + 1; }) != columns.end();
    return entry->second;
  }
};

/// Some models keep each head's query, key and value together. This sorts such filters by kind.
Graph regroup_filters(const Graph& graph) {
  const std::vector<bool> feeds = find_attention_sources(graph);
  const std::vector<StridedView> views = find_views(graph);
  std::map<ValueId, Regrouping> products;
  std::map<ValueId, int64_t> starts;
  const auto read = [&](ValueId id) {
    const auto product = products.find(views[id].root);
    if (product == products.end()) return;
    starts[id] = product->second.place(columns_taken(graph, views[id], graph.type(id).size()));
  };
  for (const Node& node : graph.nodes()) {
    if (views[node.output()].root == node.output()) std::ranges::for_each(node.inputs, read);
    if (is_projection(graph, node, feeds)) products[node.output()];
  }
  std::ranges::for_each(graph.outputs(), read);
  std::erase_if(products, [&](const auto& entry) {
    const auto& [id, product] = entry;
    return !product.is_needed || !product.is_possible || starts.contains(id) ||
           std::ssize(product.filters) != graph.shape(id).back();
  });

  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const ValueId id = node.output();
    const ValueId root = views[id].root;
    if (!products.contains(root)) return kNoValue;
    const MoveWriter write{rewriter.target(), node.name};
    const std::vector<int64_t>& filters = products[root].filters;
    if (id == root) {
      std::vector<ValueId> inputs = rewriter(node.inputs);
      const ValueId order = write.graph.add_constant(make_vector(filters));
      for (const int i : {1, 2}) inputs[i] = write.add(op::Gather{0}, {inputs[i], order});
      return write.add(node.op, inputs);
    }
    if (!starts.contains(id)) return kNoValue;
    const int64_t rows = graph.type(root).size() / std::ssize(filters);
    const Shape taken{rows, graph.type(id).size() / rows};
    return write.reshape(write.columns(rewriter(root), std::ssize(filters), starts[id], taken),
                         graph.shape(id));
  });
}

Graph merge_siblings(const Graph& graph) {
  const std::vector<bool> feeds = find_attention_sources(graph);
  const auto joins = [&](const Node& node) {
    return is_projection(graph, node, feeds) && node.as<op::Conv>()->activation == op::Unary{};
  };
  struct Siblings {
    std::vector<const Node*> nodes;
    ValueId merged = kNoValue;
    int64_t next_column = 0;
  };
  std::map<ValueId, Siblings> by_input;
  for (const Node& node : graph.nodes()) {
    if (joins(node)) by_input[node.inputs[0]].nodes.push_back(&node);
  }
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!joins(node) || by_input[node.inputs[0]].nodes.size() < 2) return kNoValue;
    Siblings& siblings = by_input[node.inputs[0]];
    const MoveWriter write{rewriter.target(), node.name};
    if (siblings.merged == kNoValue) {
      std::vector<ValueId> inputs = rewriter(node.inputs);
      for (const int i : {1, 2}) {
        std::vector<ValueId> parts;
        parts.reserve(siblings.nodes.size());
        for (const Node* sibling : siblings.nodes) parts.push_back(rewriter(sibling->inputs[i]));
        inputs[i] = write.add(op::Concat{0}, parts);
      }
      siblings.merged = write.add(node.op, inputs);
    }
    const Shape& shape = graph.shape(node.output());
    const int64_t first = std::exchange(siblings.next_column, siblings.next_column + shape.back());
    return write.columns(siblings.merged, write.graph.shape(siblings.merged).back(), first, shape);
  });
}

}  // namespace

Graph merge_projections(const Graph& graph) {
  return join_moves(merge_siblings(regroup_filters(graph)));
}

}  // namespace besra
