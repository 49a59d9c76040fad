#include "export/raise.hpp"

#include <optional>

#include <numeric>

#include "export/raise_counted.hpp"
#include "export/raise_functions.hpp"
#include "network/term.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

using Order = std::vector<int>;

Order channels_first() { return {0, 3, 1, 2}; }

/// Where the graph's axis lies in a written value.
int64_t place_of(int axis, const Order& order) {
  return std::ranges::find(order, axis) - order.begin();
}

Ints in_order(const Shape& by_axis, const Order& order) {
  Ints result;
  for (const int axis : order) result.push_back(by_axis[axis]);
  return result;
}

Attributes attributes_of(const op::Window& window) {
  const auto pair = [](std::array<int, 2> values) { return Ints{values[0], values[1]}; };
  Attributes attributes{{"kernel_shape", pair(window.size)},
                        {"strides", pair(window.stride)},
                        {"pads", Ints{window.pad_before[0], window.pad_before[1],
                                      window.pad_after[0], window.pad_after[1]}}};
  if (window.dilation != std::array{1, 1}) attributes["dilations"] = pair(window.dilation);
  return attributes;
}

class Raiser {
 public:
  Raiser(Writer& writer, const Graph& graph) : w_(writer), graph_(graph) {}

  Names run(const std::vector<Raised>& inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph_.inputs()[i]] = inputs[i];
    for (const Node& node : graph_.nodes()) {
      node_ = &node;
      has_counts_ |= node.as<op::Compact>() != nullptr || node.as<op::Nms>() != nullptr;
      w_.set_scope(node.name);
      values_[node.output()] = with_context(node.name, [&] {
        return std::visit([&](const auto& op) { return write(op); }, node.op);
      });
    }
    Names outputs;
    for (const ValueId id : graph_.outputs()) outputs.push_back(get(id, plain_order(id)));
    return outputs;
  }

 private:
  Order plain_order(ValueId id) const { return axes_in_order(graph_.type(id).rank()); }
  const TensorType& type(int input) const { return graph_.type(node_->inputs[input]); }
  std::string in(int input, const Order& order) { return get(node_->inputs[input], order); }
  std::string in(int input) { return in(input, plain_order(node_->inputs[input])); }

  std::string get(ValueId id, const Order& order) {
    std::string& name = turned_[{id, order}];
    if (!name.empty()) return name;
    if (const Tensor& constant = graph_.constant(id)) {
      return name = w_.weight(reference::evaluate(op::Transpose{order}, {&constant, 1}).front());
    }
    const Raised& value = values_.at(id);
    Ints moves;
    for (const int axis : order) moves.push_back(place_of(axis, value.order));
    return name = value.order == order ? value.name : w_.transpose(value.name, moves);
  }

  /// That of the largest input, which is the dearest to turn.
  Order best_order() const {
    Order order = plain_order(node_->inputs[0]);
    int64_t largest = 0;
    for (const ValueId id : node_->inputs) {
      if (graph_.constant(id) || graph_.type(id).size() <= largest) continue;
      largest = graph_.type(id).size();
      order = values_.at(id).order;
    }
    return order;
  }

  Names all_inputs(const Order& order) {
    Names names;
    for (const ValueId id : node_->inputs) names.push_back(get(id, order));
    return names;
  }

  Raised plain(std::string name) const { return {std::move(name), plain_order(node_->output())}; }

  /// An operator that takes its inputs as the graph has them.
  Raised plainly(std::string operator_name, Attributes attributes = {}) {
    Names inputs;
    for (const ValueId id : node_->inputs) inputs.push_back(get(id, plain_order(id)));
    return plain(w_.add(std::move(operator_name), inputs, std::move(attributes)));
  }

  Raised write(const op::Unary& op) {
    const Order order = best_order();
    return {write_function(w_, op, in(0, order), type(0).dtype), order};
  }
  Raised write(const op::Binary& op) {
    const Order order = best_order();
    return {write_function(w_, op, all_inputs(order), type(0).dtype), order};
  }
  Raised write(const op::Select&) {
    const Order order = best_order();
    const Names inputs = all_inputs(order);
    if (type(1).dtype != DType::kBool) return {w_.add("Where", inputs), order};
    // Few runtimes have a Where for booleans.
    const std::string otherwise = w_.add("And", {w_.add("Not", {inputs[0]}), inputs[2]});
    return {w_.add("Or", {w_.add("And", {inputs[0], inputs[1]}), otherwise}), order};
  }
  Raised write(const op::Cast& op) {
    const Order order = best_order();
    return {w_.cast(in(0, order), op.to), order};
  }

  Raised write(const op::Conv& op) {
    const Order order = channels_first();
    Attributes attributes = attributes_of(op.window);
    attributes["group"] = int64_t{op.groups};
    std::string y = w_.add("Conv", {in(0, order), in(1), in(2)}, attributes);
    if (op.residual == op::Conv::kBeforeActivation) y = w_.add("Add", {y, in(3, order)});
    y = write_function(w_, op.activation, y, DType::kF32);
    if (op.residual == op::Conv::kAfterActivation) y = w_.add("Add", {y, in(3, order)});
    return {y, order};
  }
  Raised write(const op::Pool& op) {
    Attributes attributes = attributes_of(op.window);
    const bool is_max = op.kind == op::Pool::kMax;
    require(is_max || !attributes.contains("dilations"), ErrorCode::kUnsupported,
            "a dilated mean cannot be exported");
    if (!is_max) attributes["count_include_pad"] = int64_t{op.kind == op::Pool::kMeanWithPadding};
    return {w_.add(is_max ? "MaxPool" : "AveragePool", {in(0, channels_first())}, attributes),
            channels_first()};
  }
  Raised write(const op::Upsample& op) {
    const std::string factors =
        w_.floats({1, 1, static_cast<float>(op.factor[0]), static_cast<float>(op.factor[1])});
    return {w_.add("Resize", {in(0, channels_first()), "", factors},
                   {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}),
            channels_first()};
  }
  Raised write(const op::Resample& op) {
    const Order order = values_.at(node_->inputs[0]).order;
    const int64_t axis = place_of(op.axis, order);
    Ints shape = type(2).shape;
    shape.resize(order.size() + 1 - axis, 1);
    const std::string taps =
        w_.add("Mul", {w_.gather(in(0, order), in(1), axis), w_.reshape(in(2), shape)});
    return {w_.add("ReduceSum", {taps, w_.ints({axis + 1})}, {{"keepdims", int64_t{0}}}), order};
  }
  Raised write(const op::GridSample& op) {
    constexpr std::array kPadding{"zeros", "border", "reflection"};
    return {w_.add("GridSample", {in(0, channels_first()), in(1)},
                   {{"mode", op.nearest ? "nearest" : "bilinear"},
                    {"padding_mode", kPadding[op.padding]},
                    {"align_corners", int64_t{op.align_corners}}}),
            channels_first()};
  }

  Raised write(const op::MatMul&) { return plainly("MatMul"); }
  Raised write(const op::LayerNorm& op) {
    return plainly("LayerNormalization", {{"epsilon", op.epsilon}});
  }
  Raised write(const op::Softmax& op) {
    const Order order = best_order();
    return {w_.softmax(in(0, order), place_of(op.axis, order)), order};
  }
  Raised write(const op::Reduce& op) {
    constexpr std::array kNames{"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"};
    const Order order = best_order();
    Ints axes;
    for (const int axis : op.axes) axes.push_back(place_of(axis, order));
    return {op.kind == op::Reduce::kSum ? w_.add("ReduceSum", {in(0, order), w_.ints(axes)})
                                        : w_.add(kNames[op.kind], {in(0, order)}, {{"axes", axes}}),
            order};
  }
  Raised write(const op::TopK& op) {
    return both(w_.add_many("TopK", {in(0), w_.ints({op.k})}, 2,
                            {{"axis", int64_t{op.axis}}, {"largest", int64_t{op.largest}}}));
  }
  Raised write(const op::CumSum& op) {
    return plain(w_.add("CumSum", {in(0), w_.integer(op.axis)}));
  }

  Raised write(const op::Reshape& op) {
    if (element_count(op.shape) > 0) return plain(w_.reshape(in(0), op.shape));
    return plain(w_.add("Reshape", {in(0), w_.ints(op.shape)}, {{"allowzero", int64_t{1}}}));
  }
  Raised write(const op::Transpose& op) {
    Order order = best_order();
    const std::string name = in(0, order);
    for (int& axis : order) axis = static_cast<int>(place_of(axis, op.order));
    return {name, order};
  }
  Raised write(const op::Slice& op) {
    const Order order = best_order();
    Ints starts;
    Ints ends;
    Ints axes;
    Ints steps;
    for (const int axis : order) {
      if (op.shape[axis] == type(0).shape[axis] && op.step[axis] == 1) continue;
      const int64_t end = op.start[axis] + op.shape[axis] * op.step[axis];
      starts.push_back(op.start[axis]);
      ends.push_back(end < 0 ? -Writer::kEnd : end);
      axes.push_back(place_of(axis, order));
      steps.push_back(op.step[axis]);
    }
    if (axes.empty()) return {in(0, order), order};
    return {w_.add("Slice",
                   {in(0, order), w_.ints(starts), w_.ints(ends), w_.ints(axes), w_.ints(steps)}),
            order};
  }
  Raised write(const op::Concat& op) {
    const Order order = best_order();
    return {w_.concat(all_inputs(order), place_of(op.axis, order)), order};
  }
  Raised write(const op::Expand& op) {
    const Order order = best_order();
    return {w_.add("Expand", {in(0, order), w_.ints(in_order(op.shape, order))}), order};
  }
  Raised write(const op::Pad& op) {
    const Order order = best_order();
    Ints pads = in_order(op.before, order);
    std::ranges::copy(in_order(op.after, order), std::back_inserter(pads));
    const std::string value = w_.weight(make_scalar(op.value).to(type(0).dtype));
    return {w_.add("Pad", {in(0, order), w_.ints(pads), value}), order};
  }
  /// ONNX does not clamp indices, and those in the rows past a count may be anything.
  Raised indexed(std::string operator_name, int axis) {
    Names inputs;
    for (int i = 0; i < std::ssize(node_->inputs); ++i) inputs.push_back(in(i));
    if (has_counts_ && !graph_.constant(node_->inputs[1])) {
      const int64_t extent = type(0).shape[axis];
      inputs[1] = w_.add("Clip", {inputs[1], w_.integer(-extent), w_.integer(extent - 1)});
    }
    return plain(w_.add(std::move(operator_name), inputs, {{"axis", int64_t{axis}}}));
  }
  Raised write(const op::Gather& op) { return indexed("Gather", op.axis); }
  Raised write(const op::GatherElements& op) { return indexed("GatherElements", op.axis); }
  Raised write(const op::ScatterElements& op) { return indexed("ScatterElements", op.axis); }

  Raised both(const Names& results) {
    values_[node_->outputs[1]] = {results[1], plain_order(node_->outputs[1])};
    return plain(results[0]);
  }
  Raised write(const op::Compact&) { return both(write_compact(w_, in(0), type(0).size())); }
  Raised write(const op::Nms& op) { return both(write_nms(w_, op, in(0), in(1), type(1).shape)); }
  // Exports, stored readings and other runtimes all get graphs that have not been optimised.
  template <class T>
    requires std::same_as<T, op::Attention> || std::same_as<T, op::DeformableAttention>
  [[noreturn]] static Raised write(const T&) {
    fail(ErrorCode::kInternal, "{} comes from optimize(), whose graphs are not raised", T::kName);
  }

  Raised write(const op::RoiAlign& op) {
    Names inputs{in(0), in(1)};
    for (int i = 2; i < std::ssize(node_->inputs); ++i) inputs.push_back(in(i, channels_first()));
    return {write_roi_align(w_, op, inputs, graph_.types(node_->inputs)), channels_first()};
  }
  Raised write(const op::Counted&) {
    const Order order = best_order();
    return {in(0, order), order};
  }

  /// QuantizeLinear or DequantizeLinear, if that can say it: for bytes, and along one axis at most.
  std::optional<Raised> write_linear(const char* operator_name) {
    const Shape shape = broadcast(type(1).shape, type(2).shape);
    const int64_t count = element_count(shape);
    const auto axis = static_cast<int>(std::ranges::find(shape, count) - shape.begin());
    if (size_of(type(2).dtype) != 1 || (count > 1 && axis == std::ssize(shape)))
      return std::nullopt;
    const auto parameter = [&](int input) {
      const Shape flat = count == 1 ? Shape{} : Shape{count};
      const Tensor& constant = graph_.constant(node_->inputs[input]);
      if (!constant) return w_.reshape(w_.add("Expand", {in(input), w_.ints(shape)}), flat);
      return w_.weight(reference::evaluate(op::Expand{shape}, {&constant, 1})[0].reshaped(flat));
    };
    const Order order = best_order();
    Attributes attributes;
    if (count > 1) attributes["axis"] = place_of(axis, order);
    return Raised{w_.add(operator_name, {in(0, order), parameter(1), parameter(2)}, attributes),
                  order};
  }
  Raised write(const op::Quantize&) {
    std::optional<Raised> written = write_linear("QuantizeLinear");
    require(written.has_value(), ErrorCode::kUnsupported,
            "quantising to {} in this way cannot be exported", name_of(type(2).dtype));
    return *std::move(written);
  }
  Raised write(const op::Dequantize&) {
    if (std::optional<Raised> written = write_linear("DequantizeLinear"))
      return *std::move(written);
    const Order order = best_order();
    const auto real = [&](int input) { return Term{&w_, w_.cast(in(input, order), DType::kF32)}; };
    return {((real(0) - real(2)) * real(1)).name, order};
  }

  [[noreturn]] static Raised write(const op::Custom& op) {
    fail(ErrorCode::kUnsupported, "{} cannot be written in ONNX's own operators",
         op.prototype->name());
  }

  Writer& w_;
  const Graph& graph_;
  const Node* node_ = nullptr;
  bool has_counts_ = false;
  std::map<ValueId, Raised> values_;
  std::map<std::pair<ValueId, Order>, std::string> turned_;
};

}  // namespace

std::vector<int> axes_in_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Names raise(Writer& writer, const Graph& graph, const std::vector<Raised>& inputs) {
  return Raiser(writer, graph).run(inputs);
}

Network raise(const Graph& graph) {
  Writer writer;
  std::vector<Raised> inputs;
  for (const TensorType& type : graph.types(graph.inputs())) {
    inputs.push_back({writer.input({fmt::format("input{}", inputs.size()), type.dtype, type.shape}),
                      axes_in_order(type.rank())});
  }
  const Names outputs = raise(writer, graph, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& type = graph.type(graph.outputs()[i]);
    writer.output(outputs[i], {fmt::format("output{}", i), type.dtype, type.shape});
  }
  return std::move(writer).finish();
}

}  // namespace besra
