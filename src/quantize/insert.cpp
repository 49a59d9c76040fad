#include "quantize/insert.hpp"

#include <cmath>
#include <numeric>

#include "network/element_types.hpp"
#include "network/order.hpp"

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
  void take_real_type(const Layer& conv) {
    const auto weights = result_.weights.find(conv.inputs[1]);
    if (weights != result_.weights.end()) real_type_ = weights->second.dtype();
  }

  void add(Layer layer, const Convolution* conv) {
    for (std::string& input : layer.inputs) {
      if (const auto found = rounded_.find(input); found != rounded_.end()) input = found->second;
    }
    if (conv != nullptr)
      layer.inputs = {layer.inputs[0], quantized_weights(*conv), corrected_bias(*conv)};
    result_.layers.push_back(std::move(layer));
  }

  void round(const std::string& name, const Stored& stored) {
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

  /// Integer sums need one scale a filter, so it is each weight times its input's scale that is
  /// rounded. The network divides by those scales again.
  std::string quantized_weights(const Convolution& conv) {
    const Shape& shape = conv.weights.shape();
    const int64_t taps = shape[2] * shape[3];
    const int64_t groups = std::ssize(conv.channels) / shape[1];
    const Tensor input_scales(DType::kF32, {groups == 1 ? 1 : shape[0], shape[1], 1, 1});
    const auto inputs = input_scales.values<float>();
    for (int64_t i = 0; i < input_scales.size(); ++i) {
      const Channel& from =
          conv.channels[i / shape[1] / (shape[0] / groups) * shape[1] + i % shape[1]];
      inputs[i] = table_.scales.at(from.stored)[from.index];
    }

    const Tensor integers(DType::kI8, shape);
    std::vector<float> scales;
    std::vector<float> filter(shape[1] * taps);
    const float* from = conv.weights.values<float>().data();
    for (int64_t o = 0; o < shape[0]; ++o) {
      float largest = 0;
      for (int64_t i = 0; i < std::ssize(filter); ++i) {
        require(std::isfinite(*from), "'{}' has a weight that is not finite", conv.name);
        filter[i] = *from++ * inputs[(groups == 1 ? 0 : o * shape[1]) + i / taps];
        largest = std::max(largest, std::abs(filter[i]));
      }
      scales.push_back(std::isnormal(largest / kHighest) ? largest / kHighest : 1);
      for (float& weight : filter) weight /= scales.back();
      std::ranges::copy(round_filter(filter, taps),
                        &integers.values<std::int8_t>()[o * filter.size()]);
    }

    const std::string name = conv.name + "#weights";
    const std::string products =
        code("DequantizeLinear", name + "#scaled",
             {weight(name + "#int8", integers), weight(name + "#scale", make_vector(scales))}, 0);
    result_.layers.push_back(
        {"Div", "", name, {products, weight(name + "#inputs", input_scales)}, {name}});
    return cast(name, real_type_);
  }

  /// Rounding is not fair to numbers that crowd, as SiLU's do near its minimum. The bias takes back
  /// what the inputs' mean errors add to each sum.
  std::string corrected_bias(const Convolution& conv) {
    const Shape& shape = conv.weights.shape();
    const int64_t taps = shape[2] * shape[3];
    const int64_t filters_per_group = shape[0] * shape[1] / std::ssize(conv.channels);
    std::vector<float> drifts;
    for (const Channel& from : conv.channels) {
      const auto found = table_.drifts.find(from.stored);
      drifts.push_back(found == table_.drifts.end() ? 0 : found->second[from.index]);
    }
    std::vector<float> bias = to_vector<float>(conv.bias);
    const float* from = conv.weights.values<float>().data();
    for (int64_t o = 0; o < shape[0]; ++o) {
      const float* group = &drifts[o / filters_per_group * shape[1]];
      for (int64_t i = 0; i < shape[1] * taps; ++i) bias[o] -= *from++ * group[i / taps];
    }
    return cast(weight(conv.name + "#bias", make_vector(bias)), real_type_);
  }

  Network result_;
  const Table& table_;
  std::string domain_;
  DType real_type_ = DType::kF32;
  std::map<std::string, std::string> rounded_;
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

Network with_quantization(const Network& network, const Targets& targets,
                          std::span<const Convolution* const> chosen, const Table& table) {
  Inserter inserter(network, table);
  std::vector<const Convolution*> by_layer(network.layers.size());
  std::set<std::string_view> stored;
  for (const Convolution* conv : chosen) {
    by_layer[conv->layer] = conv;
    inserter.take_real_type(network.layers[conv->layer]);
    for (const Channel& channel : conv->channels) stored.insert(channel.stored);
  }
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    inserter.add(network.layers[i], by_layer[i]);
    for (const std::string& name : network.layers[i].outputs) {
      if (stored.contains(name)) inserter.round(name, targets.stored.at(name));
    }
  }
  return std::move(inserter).finish();
}

}  // namespace besra::quantize
