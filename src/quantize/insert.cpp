#include "quantize/insert.hpp"

#include <cmath>
#include <numeric>

#include "network/element_types.hpp"
#include "network/order.hpp"
#include "reference/reference.hpp"

namespace besra::quantize {
namespace {

constexpr float kHighest = 127;
/// The first opset in which a scale may follow an axis. ONNX Runtime's domain serves before it.
constexpr int kPerAxisOpset = 13;
constexpr std::string_view kRuntimeDomain = "com.microsoft";

/// Rounds the other way those that were nearest a tie, until the errors sum to less than a step.
void balance(std::span<const float> exact, std::span<std::int8_t> rounded) {
  float excess = 0;
  for (std::size_t i = 0; i < exact.size(); ++i)
    excess += static_cast<float>(rounded[i]) - exact[i];
  const int sign = excess > 0 ? 1 : -1;
  for (auto turns = std::lround(std::abs(excess)); turns > 0; --turns) {
    std::size_t best = 0;
    float largest = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const float error = static_cast<float>(sign) * (static_cast<float>(rounded[i]) - exact[i]);
      if (error > largest && std::abs(rounded[i] - sign) <= 127) {
        std::tie(best, largest) = std::pair(i, error);
      }
    }
    if (largest > 0) rounded[best] = static_cast<std::int8_t>(rounded[best] - sign);
  }
}

/// A weight is about its integer times its filter's scale, over its input channel's scale.
struct RoundedWeights {
  Tensor integers;
  std::vector<float> scales;
  Tensor input_scales;
};

/// Integer sums need one scale a filter, so it is each weight times its input's scale that is
/// rounded.
RoundedWeights round_weights(const Target& target, const Table& table) {
  const Shape& shape = target.weights.shape();
  const int64_t taps = shape[2] * shape[3];
  const int64_t groups = std::ssize(target.channels) / shape[1];
  const Tensor input_scales(DType::kF32, {groups == 1 ? 1 : shape[0], shape[1], 1, 1});
  const auto inputs = input_scales.values<float>();
  for (int64_t i = 0; i < input_scales.size(); ++i) {
    const Channel& from =
        target.channels[i / shape[1] / (shape[0] / groups) * shape[1] + i % shape[1]];
    inputs[i] = table.scales.at(from.stored)[from.index];
  }

  const Tensor integers(DType::kI8, shape);
  std::vector<float> scales;
  std::vector<float> filter(shape[1] * taps);
  const float* from = target.weights.values<float>().data();
  for (int64_t o = 0; o < shape[0]; ++o) {
    float largest = 0;
    for (int64_t i = 0; i < std::ssize(filter); ++i) {
      require(std::isfinite(*from), "'{}' has a weight that is not finite", target.name);
      filter[i] = *from++ * inputs[(groups == 1 ? 0 : o * shape[1]) + i / taps];
      largest = std::max(largest, std::abs(filter[i]));
    }
    scales.push_back(std::isnormal(largest / kHighest) ? largest / kHighest : 1);
    for (float& weight : filter) weight /= scales.back();
    std::ranges::copy(round_filter(filter, taps),
                      &integers.values<std::int8_t>()[o * filter.size()]);
  }

  return {integers, std::move(scales), input_scales};
}

/// `bias` less the mean error of each filter's sum. One part comes from the inputs,
/// since rounding is not fair to numbers that crowd, as SiLU's do near its minimum. The other is
/// the weights' errors times their inputs' means.
std::vector<float> corrected_bias(std::vector<float> bias, const Target& target,
                                  const RoundedWeights& rounded, const Table& table) {
  const Shape& shape = target.weights.shape();
  const int64_t taps = shape[2] * shape[3];
  const int64_t filters_per_group = shape[0] * shape[1] / std::ssize(target.channels);
  const auto by_channel = [&](const std::map<std::string, std::vector<float>>& by_name) {
    std::vector<float> numbers;
    numbers.reserve(target.channels.size());
    for (const Channel& from : target.channels) {
      const auto found = by_name.find(from.stored);
      numbers.push_back(found == by_name.end() ? 0 : found->second[from.index]);
    }
    return numbers;
  };
  const std::vector<float> drifts = by_channel(table.drifts);
  const std::vector<float> means = by_channel(table.means);
  const std::vector<float> input_scales = by_channel(table.scales);

  const float* weight = target.weights.values<float>().data();
  const std::int8_t* integer = rounded.integers.values<std::int8_t>().data();
  for (int64_t o = 0; o < shape[0]; ++o) {
    const int64_t first = o / filters_per_group * shape[1];
    for (int64_t c = first; c < first + shape[1]; ++c) {
      const float step = rounded.scales[o] / input_scales[c];
      for (int64_t tap = 0; tap < taps; ++tap, ++weight, ++integer) {
        bias[o] -= *weight * drifts[c] + (static_cast<float>(*integer) * step - *weight) * means[c];
      }
    }
  }
  return bias;
}

class Inserter {
 public:
  Inserter(const Network& network, const Table& table) : result_(network), table_(table) {
    result_.layers.clear();
    if (result_.opset < kPerAxisOpset) {
      domain_ = kRuntimeDomain;
      result_.other_opsets.emplace(kRuntimeDomain, 1);
    }
  }

  /// A network in FP16 stays valid ONNX by casts, which cost nothing here.
  void take_real_type(const Layer& layer) {
    const auto weights = result_.weights.find(layer.inputs[1]);
    if (weights != result_.weights.end()) real_type_ = weights->second.dtype();
  }

  void add(Layer layer, const Target* target) {
    for (std::string& input : layer.inputs) {
      if (replaced_.contains(input)) input = rounded_.at(input);
    }
    if (target != nullptr && target->is_linear) return add_linear(std::move(layer), *target);
    if (target != nullptr) {
      const RoundedWeights weights = round_weights(*target, table_);
      const std::vector<float> bias =
          corrected_bias(to_vector<float>(target->bias), *target, weights, table_);
      layer.inputs = {layer.inputs[0], add_weights(*target, weights), add_bias(*target, bias)};
    }
    result_.layers.push_back(std::move(layer));
  }

  /// With `replaces`, every later layer reads the rounded value, and not only the chosen ones.
  void round(const std::string& name, const Stored& stored, bool replaces) {
    if (replaces) replaced_.insert(name);
    const std::string scale = weight(name + "#scale", make_vector(table_.scales.at(name)));
    const std::vector zeros(stored.channels, static_cast<std::int8_t>(table_.zero_of(name)));
    const std::string zero = weight(name + "#zero", make_vector(zeros));
    const std::string real = cast(name, DType::kF32);
    const std::string integers =
        code("QuantizeLinear", name + "#int8", {real, scale, zero}, stored.axis);
    rounded_[name] =
        cast(code("DequantizeLinear", name + "#rounded", {integers, scale, zero}, stored.axis),
             real_type_);
  }

  Network finish() && {
    std::set<std::string_view> read;
    for (const TensorInfo& output : result_.outputs) read.insert(output.name);
    for (const Layer& layer : result_.layers) {
      for (const std::string_view name : reads_of(layer)) read.insert(name);
    }
    std::erase_if(result_.weights, [&](const auto& entry) { return !read.contains(entry.first); });
    return std::move(result_);
  }

 private:
  /// MatMul has no bias, and Gemm's may be computed, so the correction is a layer of its own. It
  /// fuses into the product.
  void add_linear(Layer layer, const Target& target) {
    const auto alpha = layer.attributes.find("alpha");
    const float* factor =
        alpha == layer.attributes.end() ? nullptr : std::get_if<float>(&alpha->second);
    const RoundedWeights weights = round_weights(target, table_);
    std::vector<float> bias =
        corrected_bias(std::vector<float>(weights.scales.size()), target, weights, table_);
    for (float& value : bias) value *= factor != nullptr ? *factor : 1;
    const std::string correction = add_bias(target, bias);
    layer.attributes.erase("transB");
    layer.inputs[0] = rounded_.at(target.channels[0].stored);
    layer.inputs[1] = add_weights(target, weights);
    layer.name = std::string(name_of(layer));
    layer.outputs[0] += "#product";
    Layer sum{"Add", "", target.name + "#corrected", {layer.outputs[0], correction}, {target.name}};
    result_.layers.push_back(std::move(layer));
    result_.layers.push_back(std::move(sum));
  }

  std::string weight(const std::string& name, Tensor tensor) {
    require(result_.weights.emplace(name, std::move(tensor)).second, ErrorCode::kUnsupported,
            "quantising needs the name '{}', which the network has taken", name);
    return name;
  }

  std::string code(std::string type, const std::string& name, std::vector<std::string> inputs,
                   int64_t axis) {
    result_.layers.push_back(
        {std::move(type), domain_, name, std::move(inputs), {name}, {{"axis", axis}}});
    return name;
  }

  std::string cast(const std::string& value, DType to) {
    if (real_type_ == DType::kF32) return value;
    const std::string name = value + "#cast";
    result_.layers.push_back({"Cast", "", name, {value}, {name}, {{"to", onnx_code_of(to)}}});
    return name;
  }

  /// The network divides the weights by their inputs' scales again.
  std::string add_weights(const Target& target, RoundedWeights weights) {
    auto& [integers, scales, input_scales] = weights;
    const Shape& shape = target.weights.shape();
    if (target.is_linear) {  // Its matrix has a column for each filter.
      integers = integers.reshaped({shape[0], shape[1]});
      integers = reference::evaluate(op::Transpose{{1, 0}}, {&integers, 1}).front();
      input_scales = input_scales.reshaped({shape[1], 1});
    }
    const std::string name = target.name + "#weights";
    const std::string products =
        code("DequantizeLinear", name + "#scaled",
             {weight(name + "#int8", integers), weight(name + "#scale", make_vector(scales))},
             target.is_linear ? 1 : 0);
    result_.layers.push_back(
        {"Div", "", name, {products, weight(name + "#inputs", input_scales)}, {name}});
    return cast(name, real_type_);
  }

  std::string add_bias(const Target& target, const std::vector<float>& bias) {
    return cast(weight(target.name + "#bias", make_vector(bias)), real_type_);
  }

  Network result_;
  const Table& table_;
  std::string domain_;
  DType real_type_ = DType::kF32;
  std::map<std::string, std::string> rounded_;
  std::set<std::string> replaced_;
};

}  // namespace

std::vector<std::int8_t> round_filter(std::span<const float> steps, std::size_t taps) {
  std::vector<std::int8_t> rounded;
  rounded.reserve(steps.size());
  for (const float step : steps) {
    rounded.push_back(static_cast<std::int8_t>(std::lround(std::clamp(step, -kHighest, kHighest))));
  }
  for (std::size_t first = 0; taps > 1 && first < steps.size(); first += taps) {
    balance(steps.subspan(first, taps), std::span(rounded).subspan(first, taps));
  }
  balance(steps, rounded);
  return rounded;
}

Network with_quantization(const Network& network, const Targets& targets, const Chosen& chosen,
                          const Table& table) {
  Inserter inserter(network, table);
  std::vector<const Target*> by_layer(network.layers.size());
  std::map<std::string_view, bool> replaces;  // For each value to round.
  for (const Target* target : chosen) {
    by_layer[target->layer] = target;
    inserter.take_real_type(network.layers[target->layer]);
    for (const Channel& channel : target->channels) replaces[channel.stored] |= !target->is_linear;
    if (table.scales.contains(target->summed_result)) replaces[target->summed_result] = true;
  }
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    inserter.add(network.layers[i], by_layer[i]);
    for (const std::string& name : network.layers[i].outputs) {
      const auto found = replaces.find(name);
      if (found != replaces.end()) inserter.round(name, targets.stored.at(name), found->second);
    }
  }
  return std::move(inserter).finish();
}

}  // namespace besra::quantize
