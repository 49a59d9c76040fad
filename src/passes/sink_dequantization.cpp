#include <cmath>
#include <unordered_map>

#include "graph/rewrite.hpp"
#include "passes/quantization.hpp"

namespace besra {
namespace {

template <class T>
bool is_uniform(const std::vector<T>& values) {
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

op::Coding stored_as(op::Coding coding, DType dtype) {
  if (coding.dtype != dtype) coding.zero += dtype == DType::kU8 ? 128 : -128;
  coding.dtype = dtype;
  return coding;
}

/// Whether each window has a pixel of the image, since 8 bits have no minus infinity.
bool always_meets_image(const op::Window& window) {
  return window.dilation == std::array{1, 1} && std::ranges::all_of(std::array{0, 1}, [&](int i) {
           return std::max(window.pad_before[i], window.pad_after[i]) < window.size[i];
         });
}

/// The scales of the node's output, if it only picks or moves the elements of `parts`.
std::optional<std::vector<float>> moved_scales(const Node& node, const Shape& out,
                                               const std::vector<Coded>& parts) {
  const std::vector<float>& first = parts[0].coding.scales;
  const int last = static_cast<int>(out.size()) - 1;
  std::vector<float> scales;
  if (const auto* concat = node.as<op::Concat>()) {
    for (const Coded& part : parts) {
      const op::Coding& coding = part.coding;
      if (coding.dtype != parts[0].coding.dtype || coding.zero != parts[0].coding.zero ||
          (concat->axis != last && coding.scales != first)) {
        return std::nullopt;
      }
      scales.insert(scales.end(), coding.scales.begin(), coding.scales.end());
    }
    return concat->axis == last ? scales : first;
  }
  if (const auto* slice = node.as<op::Slice>()) {
    for (int64_t i = 0; i < out[last]; ++i) {
      scales.push_back(first[slice->start[last] + i * slice->step[last]]);
    }
    return scales;
  }
  const auto* pool = node.as<op::Pool>();
  const bool is_maximum =
      pool != nullptr && pool->kind == op::Pool::kMax && always_meets_image(pool->window);
  const auto* transpose = node.as<op::Transpose>();
  const bool keeps_rows = (node.as<op::Reshape>() != nullptr && out[last] == std::ssize(first)) ||
                          (transpose != nullptr && transpose->order[last] == last);
  if (is_maximum || keeps_rows || node.as<op::Upsample>() != nullptr) return first;
  return std::nullopt;
}

class Sinker {
 public:
  explicit Sinker(DType dtype) : dtype_(dtype) {}

  ValueId operator()(Rewriter& rewriter, const Node& node) {
    const TensorType& out = rewriter.source().type(node.output());
    if (out.rank() == 0 || out.size() == 0) return kNoValue;
    if (node.as<op::Dequantize>() != nullptr) return restate(rewriter, node);

    std::vector<Coded> parts;
    std::vector<ValueId> stored;
    for (const ValueId id : rewriter(node.inputs)) {
      std::optional<Coded> part = as_coded(rewriter.target(), id);
      if (!part) return kNoValue;
      stored.push_back(part->stored);
      parts.push_back(*std::move(part));
    }
    if (parts.empty()) return kNoValue;
    const std::optional<std::vector<float>> scales = moved_scales(node, out.shape, parts);
    if (!scales) return kNoValue;
    const ValueId moved = rewriter.target().add(node.op, stored, node.name);
    return convert(rewriter.target(), op::Dequantize{}, moved,
                   {parts[0].coding.dtype, parts[0].coding.zero, *scales}, node.name);
  }

 private:
  static ValueId convert(Graph& graph, const Op& op, ValueId x, const op::Coding& coding,
                         const std::string& name) {
    Shape shape(graph.type(x).rank(), 1);
    const Tensor zero = make_tensor<int>(shape, {coding.zero}).to(coding.dtype);
    std::vector<float> scales = coding.scales;
    if (is_uniform(scales)) scales.resize(1);
    shape.back() = std::ssize(scales);
    return graph.add(
        op, {x, graph.add_constant(make_tensor(shape, scales)), graph.add_constant(zero)}, name);
  }

  /// A Quantize and Dequantize pair, in the wanted type.
  ValueId restate(Rewriter& rewriter, const Node& node) {
    const Graph& source = rewriter.source();
    const Node* quantize = source.produced_by<op::Quantize>(node.inputs[0]);
    if (quantize == nullptr) return kNoValue;
    const std::optional<op::Coding> written = coding_of(source, *quantize);
    const std::optional<op::Coding> read = coding_of(source, node);
    if (!written || !read) return kNoValue;

    Graph& target = rewriter.target();
    const ValueId stored = quantized(target, rewriter(quantize->inputs[0]),
                                     stored_as(*written, dtype_), quantize->name);
    return convert(target, op::Dequantize{}, stored, stored_as(*read, dtype_), node.name);
  }

  /// Rounds a value once for each coding, however many pairs the model has for it.
  ValueId quantized(Graph& graph, ValueId x, const op::Coding& coding, const std::string& name) {
    const std::optional<Coded> earlier = as_coded(graph, x);
    if (earlier && earlier->coding == coding) return earlier->stored;
    std::vector<Coded>& forms = quantized_[x];
    const auto known = std::ranges::find(forms, coding, &Coded::coding);
    if (known != forms.end()) return known->stored;
    forms.push_back({convert(graph, op::Quantize{}, x, coding, name), coding});
    return forms.back().stored;
  }

  DType dtype_;
  std::unordered_map<ValueId, std::vector<Coded>> quantized_;
};

}  // namespace

std::optional<op::Coding> coding_of(const Graph& graph, const Node& node) {
  const Tensor& scale = graph.constant(node.inputs[1]);
  const Tensor& zero = graph.constant(node.inputs[2]);
  const TensorType& x = graph.type(node.inputs[0]);
  if (!scale || !zero || x.rank() == 0 || x.size() == 0 || scale.size() != scale.shape().back() ||
      (zero.dtype() != DType::kI8 && zero.dtype() != DType::kU8)) {
    return std::nullopt;
  }
  const std::vector<int> zeros = to_vector<int>(zero);
  std::vector<float> scales = to_vector<float>(scale);
  const auto is_usable = [](float value) { return value > 0 && std::isnormal(value); };
  if (!is_uniform(zeros) || !std::ranges::all_of(scales, is_usable)) return std::nullopt;
  scales.resize(x.shape.back(), scales[0]);
  return op::Coding{zero.dtype(), zeros[0], std::move(scales)};
}

std::optional<Coded> as_coded(const Graph& graph, ValueId id) {
  const Node* node = graph.produced_by<op::Dequantize>(id);
  if (node == nullptr) return std::nullopt;
  std::optional<op::Coding> coding = coding_of(graph, *node);
  if (!coding) return std::nullopt;
  return Coded{node->inputs[0], *std::move(coding)};
}

Graph sink_dequantization(const Graph& graph, DType dtype) { return rewrite(graph, Sinker(dtype)); }

}  // namespace besra
