#include "formats/darknet/activations.hpp"

#include "core/text.hpp"

namespace besra::darknet {
namespace {

/// Shorthand for writing a formula as layers.
struct Formula {
  using Value = std::string;
  NetworkBuilder& builder;

  Value of(const char* type, const Value& x) const { return builder.add(type, {x}); }
  Value of(const char* type, const Value& a, const Value& b) const {
    return builder.add(type, {a, b});
  }
  Value of(const char* type, const Value& a, float b) const {
    return of(type, a, builder.scalar(b));
  }
  Value leaky(const Value& x, float slope) const {
    return builder.add("LeakyRelu", {x}, {{"alpha", slope}});
  }
  Value clip(const Value& x, float low, float high) const {
    return builder.add("Clip", {x, builder.scalar(low), builder.scalar(high)});
  }
  Value hard_sigmoid(const Value& x, float slope) const {
    return builder.add("HardSigmoid", {x}, {{"alpha", slope}, {"beta", 0.5F}});
  }
  /// `slope` times how far x lies outside [low, high].
  Value tails(const Value& x, float low, float high, float slope) const {
    return of("Mul", of("Sub", x, clip(x, low, high)), slope);
  }
  Value gelu(const Value& x) const {
    const Value cubic = of("Add", x, of("Mul", of("Pow", x, 3.0F), 0.044715F));
    const Value gate = of("Add", of("Tanh", of("Mul", cubic, 0.7978845608F)), 1.0F);
    return of("Mul", of("Mul", x, 0.5F), gate);
  }
  /// Level on [2n, 2n + 1), and rising by one on [2n + 1, 2n + 2).
  Value stair(const Value& x) const {
    const Value step = of("Floor", of("Mul", x, 0.5F));
    return of("Add", step, of("Relu", of("Sub", x, of("Add", of("Mul", step, 2.0F), 1.0F))));
  }
  Value share_of_channels(const Value& x) const {
    return of("Div", x, of("Add", of("ReduceSum", x, builder.ints({1})), 1e-4F));
  }
  Value below_best_channel(const Value& x) const {
    return of("Sub", x, builder.add("ReduceMax", {x}, {{"axes", std::vector<int64_t>{1}}}));
  }
};

}  // namespace

std::string activate(NetworkBuilder& builder, std::string_view name, const std::string& x) {
  const Formula f{builder};
  if (name == "linear") return x;
  if (name == "leaky" || name == "revleaky") return f.leaky(x, 0.1F);
  if (name == "logistic" || name == "sigmoid") return f.of("Sigmoid", x);
  if (name == "swish" || name == "silu") return f.of("Mul", x, f.of("Sigmoid", x));
  if (name == "mish") return f.of("Mul", x, f.of("Tanh", f.of("Softplus", x)));
  if (name == "relu") return f.of("Relu", x);
  if (name == "relu6") return f.clip(x, 0, 6);
  if (name == "relie") return f.leaky(x, 0.01F);
  if (name == "ramp") return f.of("Add", f.of("Relu", x), f.of("Mul", x, 0.1F));
  if (name == "elu") return f.of("Elu", x);
  if (name == "selu") return f.of("Mul", builder.add("Elu", {x}, {{"alpha", 1.6732F}}), 1.0507F);
  if (name == "tanh") return f.of("Tanh", x);
  if (name == "loggy") return f.of("Tanh", f.of("Mul", x, 0.5F));
  if (name == "gelu") return f.gelu(x);
  if (name == "hard_mish")
    return f.of("Mul", x, f.clip(f.of("Add", f.of("Mul", x, 0.5F), 1.0F), 0, 1));
  if (name == "hardtan") return f.clip(x, -1, 1);
  if (name == "lhtan") return f.of("Add", f.clip(x, 0, 1), f.tails(x, 0, 1, 0.001F));
  if (name == "plse") return f.of("Add", f.hard_sigmoid(x, 0.125F), f.tails(x, -4, 4, 0.01F));
  if (name == "stair") return f.stair(x);
  if (name == "normalize_channels") return f.share_of_channels(f.of("Relu", x));
  if (name == "normalize_channels_softmax") return f.share_of_channels(f.of("Exp", x));
  if (name == "normalize_channels_softmax_maxval") {
    return f.share_of_channels(f.of("Exp", f.below_best_channel(x)));
  }
  // Generated cfgs have these three.
  if (name == "hardswish") return f.of("HardSwish", x);
  if (name == "hardsigmoid") return f.hard_sigmoid(x, 1.0F / 6);
  if (name == "softplus") return f.of("Softplus", x);
  fail(ErrorCode::kUnsupported,
       "the activation '{}' is unknown, so the cfg may be damaged. Darknet takes an unknown name "
       "for relu; if that is how this model was trained, write activation=relu",
       printable(name));
}

}  // namespace besra::darknet
