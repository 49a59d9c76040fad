#include "quantize/tie.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>

#include "core/text.hpp"
#include "network/order.hpp"
#include "quantize/zero_points.hpp"

namespace besra::quantize {
namespace {

using enum CalibrationMethod;

/// Other pictures keep a table's range between these multiples of their own, in all but a share of
/// the values. A table from many pictures is wider than a few ask for.
constexpr double kNarrowest = 0.5;
constexpr double kWidest = 2.5;
constexpr double kMostStrays = 0.1;

class Digest {
 public:
  void add_bytes(std::span<const std::byte> bytes) {
    value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
  }

  template <class T>
  void add(const T& part) {
    if constexpr (std::is_arithmetic_v<T>) {
      add_bytes(std::as_bytes(std::span(&part, 1)));
    } else if constexpr (std::is_same_v<T, std::string>) {
      add_bytes(std::as_bytes(std::span(part)));
    } else if constexpr (std::is_same_v<T, Tensor>) {
      add_bytes({static_cast<const std::byte*>(part.data()), part.byte_size()});
    } else if constexpr (std::is_same_v<T, std::shared_ptr<const Network>>) {
      add_layers(*part);
    } else {
      for (const auto& item : part) add(item);
    }
  }

  /// Without their names, which hold a cfg's line numbers.
  void add_layers(const Network& network) {
    for (const Layer& layer : network.layers) {
      add(layer.type);
      for (const std::string& input : layer.inputs) {
        const auto weight = network.weights.find(input);
        if (weight != network.weights.end()) add(weight->second);
      }
      for (const auto& [name, value] : layer.attributes)
        std::visit([&](const auto& held) { add(held); }, value);
    }
  }

  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0;
};

/// What follows the quantised layers has no bearing on a table, and changes between releases.
Network up_to_products(Network network, bool with_linear_layers) {
  network.outputs.clear();
  for (const Layer& layer : network.layers) {
    const bool is_product =
        layer.type.find("Conv") != std::string::npos ||
        (with_linear_layers && (layer.type == "MatMul" || layer.type == "Gemm"));
    if (is_product && !layer.outputs.empty()) network.outputs.push_back(untyped(layer.outputs[0]));
  }
  return without_unused(std::move(network));
}

/// For each value of both: the logarithm of the table's range over the one that `method` gives now.
std::vector<double> range_ratios(const Table& table, const Measured& measured,
                                 CalibrationMethod method) {
  std::vector<double> ratios;
  for (const auto& [name, finder] : measured) {
    const auto stored = table.scales.find(name);
    if (stored == table.scales.end()) continue;
    const std::vector<float>& old = stored->second;
    std::vector<float> now = finder.scales(method);
    for (std::size_t c = 0; c < now.size(); ++c)
      now[c] = scale_at_zero(table.zero_of(name), now[c], finder.negative_ranges()[c]);
    if (old.size() == 1) now = {std::ranges::max(now)};
    double sum = 0;
    for (std::size_t c = 0; c < now.size(); ++c) sum += std::log(double{old.at(c)} / now[c]);
    ratios.push_back(sum / static_cast<double>(now.size()));
  }
  return ratios;
}

double distance_of(const std::vector<double>& ratios) {
  double sum = 0;
  for (const double ratio : ratios) sum += std::abs(ratio);
  return sum;
}

struct Guess {
  CalibrationMethod method;
  bool is_sure = true;
};

/// The method of a table without a tie. Of two that give the same ranges, it is the one `asked`.
Guess guess_method(const Table& table, const Measured& measured, CalibrationMethod asked) {
  if (table.algorithm.starts_with("minmax")) return {kMinMax};
  // TensorRT's "legacy" calibration goes by a quantile.
  if (!table.is_own()) return {table.algorithm.starts_with("entropy") ? kEntropy : kPercentile};
  // Besra writes the same first line for the other two, and only the same pictures tell them apart.
  if (measured.empty()) return {kPercentile, false};
  const double percentile = distance_of(range_ratios(table, measured, kPercentile));
  const double entropy = distance_of(range_ratios(table, measured, kEntropy));
  if (percentile == entropy) return {asked == kEntropy ? kEntropy : kPercentile};
  return {percentile < entropy ? kPercentile : kEntropy,
          2 * std::min(percentile, entropy) < std::max(percentile, entropy)};
}

std::string other_method(CalibrationMethod found, CalibrationMethod asked) {
  return fmt::format("was made by the method {}, not {}", method_name(found), method_name(asked));
}

}  // namespace

Tie tie_to(const Network& network, const Preprocess& preprocess, CalibrationMethod method,
           bool with_linear_layers) {
  Digest weights;
  if (with_linear_layers) weights.add(true);
  weights.add_layers(up_to_products(network, with_linear_layers));
  // Not the size, nor how it is reached: one engine serves at any size, with the same ranges.
  Digest pixels;
  pixels.add(preprocess.channels == 3 && preprocess.color == ColorOrder::kBgr);
  pixels.add(std::span(preprocess.mean).first(preprocess.channels));
  pixels.add(std::span(preprocess.std).first(preprocess.channels));
  return {weights.value(), pixels.value(), method};
}

std::uint64_t content_of(Table table) {
  table.tie.reset();
  Digest digest;
  digest.add(format_table(table, kPercentile));
  return digest.value();
}

std::string mismatch(const Tie& found, const Tie& wanted) {
  if (found.weights != wanted.weights) return "was made from other weights or layers";
  if (found.pixels != wanted.pixels) return "was made with another colour order, mean or std";
  return found.method == wanted.method ? "" : other_method(found.method, wanted.method);
}

void check_untied(const Table& table, std::optional<CalibrationMethod> asked,
                  const Measured& measured) {
  const auto [method, is_sure] = guess_method(table, measured, asked.value_or(kPercentile));
  // TensorRT's entropy clips far more than Besra's, so only the largest numbers bound it.
  const bool is_known = table.is_own() || method == kMinMax;
  const double narrowest = is_known ? kNarrowest : kNarrowest / 4;
  const std::vector<double> ratios = range_ratios(table, measured, is_known ? method : kMinMax);
  const auto strays = std::ranges::count_if(ratios, [&](double ratio) {
    return ratio < std::log(narrowest) || ratio > std::log(kWidest);
  });
  require(static_cast<double>(strays) <= kMostStrays * static_cast<double>(ratios.size()),
          "{} of its {} ranges are far from what the calibration images give, so it was made from "
          "other weights, other pre-processing or very different pictures. Delete it to calibrate "
          "again",
          strays, ratios.size());
  if (!asked) return;
  require(is_sure && method == *asked,
          "{}. Delete it to calibrate again, or leave out --calibration-method",
          is_sure             ? other_method(method, *asked)
          : *asked == kMinMax ? "was not made by the method minmax"
                              : "does not say whether its method was percentile or entropy");
}

}  // namespace besra::quantize
