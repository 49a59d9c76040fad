#include "heads/input_colors.hpp"

#include "core/text.hpp"

namespace besra::heads {
namespace {

using Triple = std::array<float, 3>;

/// A value is (pixel - mean) / std.
struct Recipe {
  Triple mean;
  Triple std;
};

constexpr Recipe kBytes{{0, 0, 0}, {1, 1, 1}};
constexpr Recipe kFractions{{0, 0, 0}, {255, 255, 255}};

bool is_close(const Recipe& a, const Recipe& b) {
  for (int c = 0; c < 3; ++c) {
    if (std::abs(a.mean[c] - b.mean[c]) > 0.01F || std::abs(a.std[c] / b.std[c] - 1) > 2e-3F)
      return false;
  }
  return true;
}

[[noreturn]] void refuse_colors(std::string_view cause) {
  fail(ErrorCode::kUnsupported,
       "cannot tell which pixels the network wants, since {} before its first layer. Give --color, "
       "--mean and --std for its input",
       cause);
}

/// How each of the input's channels reaches the first layer.
struct Route {
  std::array<int, 3> to{0, 0, 0};  ///< The layer's channel.
  Triple gain{};
  Triple bias{};
  std::optional<ColorOrder> order;  ///< Where the weights of a grey level show the input's.

  bool swaps() const { return to[0] == 2; }
};

Route route_of(const std::vector<Channel>& channels, int sources) {
  const auto [red, green, blue] = channels.front().weights;
  const auto is_like_first = [&](const Channel& channel) {
    const double ratio = channel.gain() / channels.front().gain();
    return std::abs(channel.weights[0] - ratio * red) +
               std::abs(channel.weights[2] - ratio * blue) <
           1e-3 * std::abs(channel.gain());
  };
  Route route;
  if (sources == 1 || (std::min({red, green, blue}) > 0 && green >= std::max(red, blue) &&
                       std::ranges::all_of(channels, is_like_first))) {
    if (red != blue && sources == 3) route.order = red > blue ? ColorOrder::kRgb : ColorOrder::kBgr;
  } else {
    const auto takes = [&](std::size_t channel, int source) {
      return channels[channel].sources() == 1 && channels[channel].weights[source] != 0;
    };
    if (channels.size() != 3 || !takes(1, 1)) refuse_colors("it mixes or drops colours");
    route.to = takes(0, 0) ? std::array{0, 1, 2} : std::array{2, 1, 0};
    if (!takes(route.to[0], 0) || !takes(route.to[2], 2))
      refuse_colors("it mixes or drops colours");
  }
  for (int c = 0; c < 3; ++c) {
    route.gain[c] = static_cast<float>(channels[route.to[c]].gain());
    route.bias[c] = static_cast<float>(channels[route.to[c]].bias);
  }
  return route;
}

/// What to feed for the layer to see `wanted`, which is in the layer's order.
Recipe fed_for(const Route& route, const Recipe& wanted) {
  Recipe fed{};
  for (int c = 0; c < 3; ++c) {
    fed.mean[c] = wanted.mean[route.to[c]] + route.bias[c] * wanted.std[route.to[c]];
    fed.std[c] = route.gain[c] * wanted.std[route.to[c]];
  }
  return fed;
}

/// What the layer sees of `fed`, in the input's order.
Recipe seen_of(const Route& route, const Recipe& fed) {
  Recipe seen{};
  for (int c = 0; c < 3; ++c) {
    seen.std[c] = fed.std[c] / route.gain[c];
    seen.mean[c] = fed.mean[c] - route.bias[c] * seen.std[c];
  }
  return seen;
}

/// The recipe as it is written, if it is one that programs feed networks with.
std::optional<Recipe> as_usual(const Recipe& recipe) {
  constexpr Recipe kUsual[] = {kBytes,
                               kFractions,
                               {{127.5F, 127.5F, 127.5F}, {127.5F, 127.5F, 127.5F}},
                               {{123.675F, 116.28F, 103.53F}, {58.395F, 57.12F, 57.375F}},
                               {{103.53F, 116.28F, 123.675F}, {57.375F, 57.12F, 58.395F}}};
  for (const Recipe& usual : kUsual) {
    if (is_close(recipe, usual)) return usual;
  }
  return std::nullopt;
}

/// Whether networks are trained on such values: pixels less a picture's mean, over its deviation or
/// over nothing.
bool standardizes(const Recipe& seen, float widest) {
  return std::ranges::all_of(seen.mean, [](float mean) { return mean > 40 && mean < 215; }) &&
         std::ranges::all_of(seen.std, [&](float spread) {
           return (spread > 20 && spread < widest) || std::abs(spread - 1) < 0.01F;
         });
}

/// The plain pixels of which the graph itself makes what networks are trained on, if any.
std::optional<Recipe> own_recipe(const Route& route) {
  const Recipe of_bytes = seen_of(route, kBytes);
  const auto is_range = [](float spread) { return std::abs(spread - 255.5F) < 1; };
  if (standardizes(of_bytes, 257) ||
      (of_bytes.mean == kBytes.mean && std::ranges::all_of(of_bytes.std, is_range))) {
    return kBytes;
  }
  return standardizes(seen_of(route, kFractions), 135) ? std::optional(kFractions) : std::nullopt;
}

/// ImageNet's red is the brighter by 20 levels, so its means show the order.
std::optional<ColorOrder> order_by_means(const Triple& mean) {
  const auto are = [](float red, float blue) {
    return std::abs(red - 123.3F) < 1.5F && std::abs(blue - 103.7F) < 1.5F;
  };
  if (are(mean[0], mean[2])) return ColorOrder::kRgb;
  return are(mean[2], mean[0]) ? std::optional(ColorOrder::kBgr) : std::nullopt;
}

/// Clipping and rounding must leave most of the picture.
void check_limit(const Limit& limit, const Recipe& fed) {
  constexpr double kLeastShare = 0.75;
  constexpr double kFewestLevels = 32;
  for (const Channel& channel : limit.channels) {
    double low = channel.bias;
    double high = channel.bias;
    for (int c = 0; c < 3; ++c) {
      const double black = channel.weights[c] * -fed.mean[c] / fed.std[c];
      const double white = channel.weights[c] * (255 - fed.mean[c]) / fed.std[c];
      low += std::min(black, white);
      high += std::max(black, white);
    }
    const double kept = std::min(high, limit.high) - std::max(low, limit.low);
    if (kept < kLeastShare * (high - low) || kept < kFewestLevels * limit.step)
      refuse_colors(fmt::format("node '{}' clips or rounds them", printable(limit.node)));
  }
}

}  // namespace

Preprocess fed_through(const InputPath& path, Preprocess expected, Expectation kind,
                       EvidenceBySetting& evidence) {
  if (!path.obstacle.empty())
    refuse_colors(
        fmt::format("Besra cannot follow them through node '{}'", printable(path.obstacle)));
  const Route route = route_of(path.seen.channels, expected.channels);
  const bool is_whole = kind == Expectation::kOfOwnTransform;
  const Recipe wanted{expected.mean, expected.std};
  const bool rises = std::ranges::all_of(route.gain, [](float gain) { return gain > 0; });
  const bool scales = !rises || !is_close(seen_of(route, kFractions), kFractions);
  const bool flips = route.swaps();
  ColorOrder order =
      (expected.color == ColorOrder::kRgb) != flips ? ColorOrder::kRgb : ColorOrder::kBgr;

  Recipe fed = fed_for(scales ? route : Route{route.to, {1, 1, 1}}, wanted);
  const std::optional<Recipe> usual = rises ? as_usual(fed) : std::nullopt;
  const std::optional<Recipe> own = rises ? own_recipe(route) : std::nullopt;
  std::string reason = "the graph scales its input";
  if (path.dtype == DType::kU8) {
    fed = kBytes;
    reason = "the graph takes bytes";
  } else if (!scales || (usual && !(own && is_whole))) {
    fed = usual.value_or(fed);
  } else if (kind == Expectation::kStated || (!own && path.has_batch_norm && !flips)) {
    return expected;  // A batch norm's numbers were learnt, so it is the first layer.
  } else if (own) {
    fed = *own;
    reason = "the graph normalises its input";
  } else if (!rises || is_whole) {
    refuse_colors(rises ? "it scales them in an unusual way" : "it inverts them");
  }
  if (rises && own && is_close(fed, *own))
    order = order_by_means(seen_of(route, fed).mean).value_or(order);
  order = route.order.value_or(order);
  if (path.dtype != DType::kU8 && !is_float(path.dtype))
    check_limit({{{.weights = {1, 0, 0}}}, -1e9, 1e9, 1, "the input"}, fed);
  if (!path.has_batch_norm) {
    for (const Limit& limit : path.seen.limits) check_limit(limit, fed);
  }

  if (order != expected.color) {
    expected.color = order;
    std::ranges::reverse(expected.pad);
    evidence["color"] = {Evidence::kProved, flips ? "the graph swaps red and blue"
                                                  : "the graph's numbers for each colour"};
  }
  if (scales || path.dtype == DType::kU8)
    evidence["mean"] = evidence["std"] = {Evidence::kProved, reason};
  expected.mean = fed.mean;
  expected.std = fed.std;
  return expected;
}

}  // namespace besra::heads
