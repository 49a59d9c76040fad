#include "backends/cuda/plan/magnitude.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "backends/cuda/conv/launchers/rounding.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

double range_of(DType dtype) {
  if (is_float(dtype)) return kUnbounded;
  return dtype == DType::kBool ? 1 : std::exp2(8.0 * static_cast<double>(size_of(dtype))) - 1;
}

double through(const op::Unary& unary, double x) {
  using enum op::Unary::Kind;
  switch (unary.kind) {
    case kClip:
      return std::min<double>(x, std::max(std::abs(unary.alpha), std::abs(unary.beta)));
    case kSigmoid:
    case kHardSigmoid:
    case kTanh:
    case kErf:
    case kSin:
    case kCos:
    case kAtan:
    case kSign:
    case kLog:
    case kReciprocal:
      return 1;
    case kExp:
      return kUnbounded;
    case kSqrt:
      return std::sqrt(x);
    default:
      return x;
  }
}

/// By the ValueId of each convolution's constant weights. Every load reads all the weights for
/// this, so it does them side by side.
std::map<ValueId, double> find_filter_norms(const Graph& graph) {
  std::map<ValueId, double> norms;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Conv>() != nullptr && graph.constant(node.inputs[1])) norms[node.inputs[1]] = 0;
  }
  run_side_by_side(std::ssize(norms), [&](int64_t index) {
    auto& [id, norm] = *std::next(norms.begin(), index);
    norm = conv::largest_filter_norm(graph.constant(id).to(DType::kF32));
  });
  return norms;
}

class Estimator {
 public:
  explicit Estimator(const Graph& graph)
      : graph_(graph),
        sizes_(graph.values().size(), -1),
        is_faint_(sizes_.size()),
        is_feature_(sizes_.size()) {
    for (const ValueId id : graph.inputs()) {
      sizes_[id] = is_float(graph.type(id).dtype) ? 1 : range_of(graph.type(id).dtype);
    }
    for (const Node& node : graph.nodes()) {
      const double size = std::visit([&](const auto& op) { return estimate(op, node); }, node.op);
      for (const ValueId id : node.outputs) {
        const bool is_index = id != node.output() && node.as<op::TopK>() != nullptr;
        sizes_[id] = is_index || std::isnan(size) ? kUnbounded : size;
        sizes_[id] = std::min(sizes_[id], range_of(graph.type(id).dtype));
        const bool is_conv = node.as<op::Conv>() != nullptr;
        is_faint_[id] = size > 0 && size < kFaintestInHalf && (is_conv || reads(node, is_faint_));
        is_feature_[id] =
            is_conv || node.as<op::LayerNorm>() != nullptr || reads(node, is_feature_);
      }
    }
  }

  const std::vector<double>& sizes() const { return sizes_; }
  bool is_faint(ValueId id) const { return is_faint_[id]; }

  double size(ValueId id) {
    if (sizes_[id] < 0) {
      const Tensor floats = graph_.constant(id).to(DType::kF32);
      float largest = 0;
      for (const float x : floats.values<float>()) largest = std::max(largest, std::abs(x));
      sizes_[id] = largest;
    }
    return sizes_[id];
  }

 private:
  static bool reads(const Node& node, const std::vector<bool>& marked) {
    return std::ranges::any_of(node.inputs, [&](ValueId id) { return marked[id]; });
  }

  double input(const Node& node, int index) { return size(node.inputs[index]); }

  /// The operators that pass on some of their first input.
  template <class Op>
  double estimate(const Op&, const Node& node) {
    return input(node, 0);
  }

  double estimate(const op::Unary& unary, const Node& node) {
    return through(unary, input(node, 0));
  }

  double estimate(const op::Binary& binary, const Node& node) {
    const double a = input(node, 0);
    const double b = input(node, 1);
    const bool by_constant = static_cast<bool>(graph_.constant(node.inputs[1]));
    switch (binary.kind) {
      case op::Binary::kMul:
        return a * b;
      case op::Binary::kDiv:
        return by_constant ? a / b : a;
      case op::Binary::kPow:
        return by_constant ? std::pow(a, b) : kUnbounded;
      default:
        return std::max(a, b);
    }
  }

  double estimate(const op::Conv& conv, const Node& node) {
    const Tensor& weights = graph_.constant(node.inputs[1]);
    if (!weights) return input(node, 0) * input(node, 1) + input(node, 2);
    const std::vector<float>& scales = conv.integers.sum_scales;
    const double gain = norms_.at(node.inputs[1]) * (scales.empty() ? 1 : std::ranges::max(scales));
    sizes_[node.inputs[1]] = gain;
    // Huge filters on a network's own input suggest that it is faint, which no kernel would notice.
    if (const ValueId x = node.inputs[0];
        gain > kLargestInHalf && (!is_feature_[x] || size(x) < kFaintestInHalf)) {
      is_faint_[x] = true;
    }
    const double residual = conv.residual == op::Conv::kNoResidual ? 0 : input(node, 3);
    double result = input(node, 0) * gain + input(node, 2);
    if (conv.residual == op::Conv::kBeforeActivation) result += residual;
    result = through(conv.activation, result);
    if (conv.residual == op::Conv::kAfterActivation) result += residual;
    const bool is_faded = (gain > 0 && gain < kFaintestInHalf) || is_faint_[node.inputs[0]];
    if (is_faded && result < kFaintestInHalf) return result;
    // Compounded over a hundred layers, the gains would say nothing.
    return result <= kLargestInHalf ? 1 : result;
  }

  double estimate(const op::MatMul&, const Node& node) {
    const auto depth = static_cast<double>(graph_.shape(node.inputs[0]).back());
    return input(node, 0) * input(node, 1) * std::sqrt(depth);
  }

  double estimate(const op::Reduce& reduce, const Node& node) {
    if (reduce.kind == op::Reduce::kProduct) return kUnbounded;
    if (reduce.kind != op::Reduce::kSum) return input(node, 0);
    return input(node, 0) * static_cast<double>(graph_.type(node.inputs[0]).size()) /
           static_cast<double>(graph_.type(node.output()).size());
  }

  double estimate(const op::CumSum& sum, const Node& node) {
    return input(node, 0) * static_cast<double>(graph_.shape(node.output())[sum.axis]);
  }

  double estimate(const op::Concat&, const Node& node) {
    double largest = 0;
    for (const ValueId id : node.inputs) largest = std::max(largest, size(id));
    return largest;
  }

  double estimate(const op::RoiAlign&, const Node& node) {
    double largest = 0;
    for (const ValueId id : std::span(node.inputs).subspan(2))
      largest = std::max(largest, size(id));
    return largest;
  }

  double estimate(const op::Attention&, const Node& node) { return input(node, 2); }

  double estimate(const op::Select&, const Node& node) {
    return std::max(input(node, 1), input(node, 2));
  }
  double estimate(const op::ScatterElements&, const Node& node) {
    return std::max(input(node, 0), input(node, 2));
  }
  double estimate(const op::Pad& pad, const Node& node) {
    return std::max(input(node, 0), std::abs(pad.value));
  }
  double estimate(const op::LayerNorm&, const Node& node) {
    return input(node, 1) + input(node, 2);
  }
  double estimate(const op::Dequantize&, const Node& node) {
    return input(node, 0) * input(node, 1);
  }
  static double estimate(const op::Softmax&, const Node&) { return 1; }
  static double estimate(const op::Custom&, const Node&) { return 1; }
  static double estimate(const op::Compact&, const Node&) { return kUnbounded; }
  static double estimate(const op::Nms&, const Node&) { return kUnbounded; }
  static double estimate(const op::Quantize&, const Node&) { return kUnbounded; }

  const Graph& graph_;
  const std::map<ValueId, double> norms_ = find_filter_norms(graph_);
  std::vector<double> sizes_;  ///< Negative for a constant that has not been looked at.
  std::vector<bool> is_faint_;
  std::vector<bool> is_feature_;  ///< It depends on a convolution or a layer norm.
};

}  // namespace

std::vector<ValueName> name_values(const Graph& graph) {
  std::vector<ValueName> names(graph.values().size(), {.number = -1});
  std::map<std::string, int> counts;
  const auto name = [&](ValueId id, const std::string& layer) {
    names[id] = {layer, counts[layer]++};
  };
  for (const ValueId id : graph.inputs()) name(id, graph.value(id).name);
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) name(id, node.name);
  }
  return names;
}

std::vector<double> estimate_sizes(const Graph& graph) { return Estimator(graph).sizes(); }

HalfRange::HalfRange(const Graph& graph, bool allowed, const ValueNames& wide)
    : fits_(graph.values().size()) {
  if (!allowed) return;
  Estimator estimator(graph);
  const std::vector<ValueName> names = name_values(graph);
  for (ValueId id = 0; id < std::ssize(fits_); ++id) {
    fits_[id] = is_float(graph.type(id).dtype) && estimator.size(id) <= kLargestInHalf &&
                !estimator.is_faint(id) && !wide.contains(names[id]);
  }
}

}  // namespace besra::cuda
