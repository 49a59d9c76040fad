#include "heads/families/detr_masks.hpp"

namespace besra::heads {
namespace {

/// The factors of the masks' logits.
struct MaskProduct {
  ValueId left = kNoValue;    ///< [1..., M, channels]
  ValueId right = kNoValue;   ///< [1..., channels, N]
  bool queries_first = true;  ///< M counts the queries and N the cells, or the other way round.
  ValueId bias = kNoValue;    ///< One number, or one for each query.
};

/// Whether `holds` for each query in the first cell, and for each cell of the last query.
template <class Test>
bool along_both_axes(int64_t queries, int64_t cells, const Test& holds) {
  for (int64_t query = 0; query < queries; ++query) {
    if (!holds(query, 0)) return false;
  }
  for (int64_t cell = 0; cell < cells; ++cell) {
    if (!holds(queries - 1, cell)) return false;
  }
  return true;
}

/// `addend` is the input of a last sum that holds the product, or -1 if there is no such sum.
std::optional<MaskProduct> find_mask_product(const Tracer& tracer, ValueId masks, int addend) {
  const Graph& graph = tracer.graph();
  const int64_t queries = graph.shape(masks)[1];
  const int64_t cells = graph.type(masks).size() / queries;
  const Node* sum = graph.produced_by<op::Binary>(tracer.origin({masks, 0}).value);
  if (addend >= 0 && (sum == nullptr || sum->op != Op(op::Binary{op::Binary::kAdd}))) return {};
  const auto term = [&](int64_t query, int64_t cell, int input) {
    const Element element = tracer.origin({masks, query * cells + cell});
    if (input < 0) return element;
    return element.value == sum->output() ? tracer.operand(*sum, input, element.index) : Element{};
  };
  const Node* product = graph.produced_by<op::MatMul>(tracer.origin(term(0, 0, addend)).value);
  if (product == nullptr) return {};
  MaskProduct found{product->inputs[0], product->inputs[1]};
  if (addend >= 0) found.bias = sum->inputs[1 - addend];
  const int64_t biases = addend >= 0 ? graph.type(found.bias).size() : 0;
  const TensorType& type = graph.type(product->output());
  if (type.size() != queries * cells || (biases > 1 && biases != queries)) return {};
  for (const bool queries_first : {true, false}) {
    const auto fits = [&](int64_t query, int64_t cell) {
      const Element own = term(query, cell, addend);
      const int64_t place = queries_first ? query * cells + cell : cell * queries + query;
      return own.value != kNoValue && tracer.origin(own) == Element{product->output(), place} &&
             (biases <= 1 || term(query, cell, 1 - addend).index == query);
    };
    const int64_t columns = queries_first ? cells : queries;
    if (type.shape.back() != columns || type.shape[type.rank() - 2] * columns != type.size() ||
        !along_both_axes(queries, cells, fits)) {
      continue;
    }
    found.queries_first = queries_first;
    return found;
  }
  return {};
}

void adopt_mask_product(Graph& graph, const MaskProduct& product, const Shape& masks,
                        Layout& layout) {
  const auto add = [&](Op op, std::vector<ValueId> inputs) {
    return graph.add(std::move(op), std::move(inputs), "masks");
  };
  const int64_t queries = masks[1];
  const int64_t cells = masks[2] * masks[3];
  int64_t channels = graph.shape(product.left).back();
  const auto [m, n] = product.queries_first ? std::pair(queries, cells) : std::pair(cells, queries);
  ValueId weights = add(op::Reshape{{m, channels}}, {product.left});
  ValueId maps = add(op::Transpose{{1, 0}}, {add(op::Reshape{{channels, n}}, {product.right})});
  if (!product.queries_first) std::swap(weights, maps);
  if (product.bias != kNoValue) {
    // The bias is the weight of one more prototype, which is 1 everywhere.
    const ValueId column = add(op::Reshape{{graph.type(product.bias).size(), 1}}, {product.bias});
    weights = add(op::Concat{1}, {weights, add(op::Expand{{queries, 1}}, {column})});
    maps = add(op::Pad{{0, 0}, {0, 1}, 1}, {maps});
    ++channels;
  }
  layout.mask_weights = {weights, 0, queries, channels, channels, 1};
  layout.prototypes = {.field = Table{maps, 0, cells, channels, channels, 1}.field(),
                       .rows = static_cast<int>(masks[2]),
                       .columns = static_cast<int>(masks[3]),
                       .cut_to_box = false};
}

}  // namespace

void read_query_masks(LoweredModel& lowered, Layout& layout) {
  for (const ValueId output : lowered.outputs()) {
    const Shape shape = lowered.graph.shape(output);
    if (shape.size() != 4 || shape[0] != 1 || shape[1] != layout.boxes.rows) continue;
    if (element_count(shape) == 0) continue;
    for (const int addend : {-1, 0, 1}) {
      if (const auto product = find_mask_product(Tracer(lowered.graph), output, addend)) {
        return adopt_mask_product(lowered.graph, *product, shape, layout);
      }
    }
  }
}

}  // namespace besra::heads
