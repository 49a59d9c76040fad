#include <unordered_map>

#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

/// Each time a convolution absorbs a node, a new copy of it is added to the target. The earlier
/// copy then has no reader, and is pruned.
class EpilogueFuser {
 public:
  explicit EpilogueFuser(Declined* declined) : declined_(declined) {}

  ValueId operator()(Rewriter& rewriter, const Node& node) {
    rewriter_ = &rewriter;
    if (node.as<op::Conv>() != nullptr) {
      return emit({node.op, rewriter(node.inputs), {}, node.name}, node);
    }
    if (node.as<op::Reshape>() != nullptr) {
      const std::optional<Node> conv = fusible_conv(node.inputs[0]);
      return conv ? emit(*conv, node) : kNoValue;
    }
    if (const auto* unary = node.as<op::Unary>()) return absorb_activation(node, *unary);
    if (const auto affine = match_channel_affine(rewriter.source(), node)) {
      return absorb_affine(node, *affine);
    }
    return node.op == Op(op::Binary{op::Binary::kAdd}) ? absorb_residual(node) : kNoValue;
  }

 private:
  Graph& target() { return rewriter_->target(); }

  /// The target's convolution that makes a source value, if only one node reads that.
  std::optional<Node> fusible_conv(ValueId source_value) {
    const auto found = conv_behind_.find(source_value);
    if (found == conv_behind_.end() || rewriter_->uses(source_value) != 1) return std::nullopt;
    return *target().producer(found->second);
  }

  ValueId keep(const Node& node, std::string_view reason) const {
    if (declined_ == nullptr) return kNoValue;
    return decline(declined_, node,
                   fmt::format("not fused into the convolution before it: {}", reason));
  }

  /// For a node whose input has no fusible_conv().
  ValueId keep_apart(const Node& node, ValueId input) const {
    return conv_behind_.contains(input) ? keep(node, "something else reads that result too")
                                        : kNoValue;
  }

  ValueId reshaped(ValueId id, const Shape& shape, const std::string& name) {
    return target().shape(id) == shape ? id : target().add(op::Reshape{shape}, {id}, name);
  }

  /// Adds `conv` in place of the source's `node`.
  ValueId emit(const Node& conv, const Node& node) {
    const ValueId result = target().add(conv.op, conv.inputs, conv.name);
    conv_behind_[node.output()] = result;
    return reshaped(result, rewriter_->source().shape(node.output()), node.name);
  }

  ValueId absorb_activation(const Node& node, const op::Unary& unary) {
    std::optional<Node> conv = fusible_conv(node.inputs[0]);
    if (!conv) return keep_apart(node, node.inputs[0]);
    if (!op::is_activation(unary.kind)) return keep(node, "no epilogue computes this function");
    auto& fused = std::get<op::Conv>(conv->op);
    if (fused.activation.kind != op::Unary::kIdentity ||
        fused.residual == op::Conv::kAfterActivation) {
      return keep(node, "that already has an activation");
    }
    fused.activation = unary;
    return emit(*conv, node);
  }

  ValueId absorb_affine(const Node& node, const ChannelAffine& affine) {
    std::optional<Node> conv = fusible_conv(node.inputs[affine.operand]);
    if (!conv) return keep_apart(node, node.inputs[affine.operand]);
    const op::Conv& plain = *conv->as<op::Conv>();
    const Tensor weights = target().constant(conv->inputs[1]);
    const Tensor bias = target().constant(conv->inputs[2]);
    if (!weights || !bias) return keep(node, "its weights are not constant");
    if (bias.size() != std::ssize(affine.scale))
      return keep(node, "a reshape has regrouped its channels");
    if (plain.activation.kind != op::Unary::kIdentity || plain.residual != op::Conv::kNoResidual) {
      return keep(node, "an activation or a residual comes between");
    }
    conv->inputs[1] = target().add_constant(affine.applied_to_weights(weights));
    conv->inputs[2] = target().add_constant(affine.applied_to_bias(bias));
    return emit(*conv, node);
  }

  ValueId absorb_residual(const Node& node) {
    const Graph& source = rewriter_->source();
    // The later of two convolutions takes the sum, so that neither has to wait for the other.
    const int later = node.inputs[0] > node.inputs[1] ? 0 : 1;
    for (const int side : {later, 1 - later}) {
      std::optional<Node> conv = fusible_conv(node.inputs[side]);
      const ValueId other = node.inputs[1 - side];
      if (!conv) {
        keep_apart(node, node.inputs[side]);
        continue;
      }
      if (source.constant(other) || source.type(other) != source.type(node.inputs[side])) {
        return keep(node, "a residual must be a computed tensor of the same shape");
      }
      auto& fused = std::get<op::Conv>(conv->op);
      if (fused.residual != op::Conv::kNoResidual) {
        keep(node, "that already has a residual");
        continue;
      }
      fused.residual = fused.activation.kind == op::Unary::kIdentity ? op::Conv::kBeforeActivation
                                                                     : op::Conv::kAfterActivation;
      const Shape shape = target().shape(conv->output());
      conv->inputs.push_back(reshaped((*rewriter_)(other), shape, node.name));
      return emit(*conv, node);
    }
    return kNoValue;
  }

  Declined* declined_;
  Rewriter* rewriter_ = nullptr;
  std::unordered_map<ValueId, ValueId> conv_behind_;
};

}  // namespace

Graph fuse_epilogues(const Graph& graph, Declined* declined) {
  return rewrite(graph, EpilogueFuser(declined));
}

}  // namespace besra
