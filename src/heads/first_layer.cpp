#include "heads/first_layer.hpp"

namespace besra::heads {
namespace {

/// An input of the layer that is a constant; otherwise an empty tensor.
Tensor constant_input(const Network& network, const Layer& layer, std::size_t index) {
  if (index >= layer.inputs.size()) return {};
  const auto found = network.weights.find(layer.inputs[index]);
  return found == network.weights.end() ? Tensor() : found->second;
}

struct Filter {
  double sum = 0;
  double length = 0;
  double colour_correlation = 0;  ///< The mean correlation between two colours' weights.
};

/// The weights are [channels, taps], and the channels go round the three colours.
Filter measure_filter(std::span<const float> weights, std::size_t taps) {
  Filter filter;
  double squares = 0;
  double products = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const std::size_t next_colour = i / taps % 3 == 2 ? i - 2 * taps : i + taps;
    filter.sum += weights[i];
    squares += static_cast<double>(weights[i]) * weights[i];
    products += static_cast<double>(weights[i]) * weights[next_colour];
  }
  filter.length = std::sqrt(squares);
  filter.colour_correlation = squares > 0 ? products / squares : 0;
  return filter;
}

}  // namespace

std::optional<FirstLayer> read_first_layer(const LoweredModel& lowered) {
  const Network& network = lowered.model.network;
  const auto conv = std::ranges::find(network.layers, "Conv", &Layer::type);
  if (conv == network.layers.end()) return std::nullopt;
  const Tensor tensor = constant_input(network, *conv, 1);
  constexpr int64_t kFewestFilters = 8;
  if (!tensor || tensor.rank() != 4 || tensor.size() == 0 || tensor.shape()[0] < kFewestFilters ||
      tensor.shape()[1] % 3 != 0 || tensor.shape()[2] < 2) {
    return std::nullopt;
  }
  const auto count = static_cast<std::size_t>(tensor.shape()[0]);
  const auto norm = std::ranges::find_if(network.layers, [&](const Layer& layer) {
    return layer.type == "BatchNormalization" && layer.inputs.at(0) == conv->outputs.at(0);
  });
  const auto for_each_filter = [&](auto layer, std::size_t input, float otherwise) {
    const Tensor values =
        layer == network.layers.end() ? Tensor() : constant_input(network, *layer, input);
    return values && values.size() == tensor.shape()[0] ? to_vector<float>(values)
                                                        : std::vector(count, otherwise);
  };
  const std::vector<float> weights = to_vector<float>(tensor);
  const std::vector<float> bias = for_each_filter(conv, 2, 0);
  const std::vector<float> scale = for_each_filter(norm, 1, 1);
  const std::vector<float> mean = for_each_filter(norm, 3, std::nanf(""));
  const std::vector<float> variance = for_each_filter(norm, 4, 1);

  std::vector<double> gains;
  double correlation = 0;
  // A filter's running mean is its sum times the input's mean, which least squares then finds.
  double sum_times_mean = 0;
  double sum_squared = 0;
  const std::size_t size = weights.size() / count;
  for (std::size_t i = 0; i < count; ++i) {
    const Filter filter = measure_filter(std::span(weights).subspan(i * size, size),
                                         tensor.shape()[2] * tensor.shape()[3]);
    gains.push_back(filter.length * std::abs(scale[i]) / std::sqrt(variance[i] + 1e-5));
    if (!std::isfinite(gains.back())) return std::nullopt;
    correlation += filter.colour_correlation / static_cast<double>(count);
    sum_times_mean += filter.sum * (mean[i] - bias[i]);
    sum_squared += filter.sum * filter.sum;
  }
  // Most trained filters respond to brightness, which makes this 0.4 to 0.6. Random ones give 0,
  // and filters that only average give 1.
  if (correlation < 0.2 || correlation > 0.95) return std::nullopt;
  std::ranges::sort(gains);
  const auto input_mean = static_cast<float>(sum_times_mean / sum_squared);
  return FirstLayer{static_cast<float>(gains[count / 2]),
                    std::isfinite(input_mean) ? std::optional(input_mean) : std::nullopt};
}

}  // namespace besra::heads
