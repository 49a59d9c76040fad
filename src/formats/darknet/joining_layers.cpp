// The sections that join several layers.

#include <limits>

#include "core/text.hpp"
#include "formats/darknet/importer.hpp"

namespace besra::darknet {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

std::string channels_of(NetworkBuilder& builder, const std::string& x, int64_t first,
                        int64_t count) {
  return builder.add("Slice",
                     {x, builder.ints({first}), builder.ints({first + count}), builder.ints({1})});
}

std::string with_zero_channels(NetworkBuilder& builder, const std::string& x, int64_t count) {
  return builder.add("Pad", {x, builder.ints({0, 0, 0, 0, 0, count, 0, 0})});
}

/// `from` at the shape of `x`: surplus channels are dropped and missing ones are zero. pjreddie's
/// Darknet also skips the cells of a larger layer, and spreads out those of a smaller one.
std::string fitted(Importer& in, const Feature& from, const Feature& x) {
  NetworkBuilder& builder = in.builder;
  std::string y = from.value;
  if (from.channels > x.channels) y = channels_of(builder, y, 0, x.channels);
  if (from.channels < x.channels) y = with_zero_channels(builder, y, x.channels - from.channels);
  if (const int64_t r = from.width / x.width;
      r > 1 && from.width == r * x.width && from.height == r * x.height) {
    return builder.add("Slice", {y, builder.ints({0, 0}), builder.ints({kEnd, kEnd}),
                                 builder.ints({2, 3}), builder.ints({r, r})});
  }
  if (const int64_t r = x.width / from.width;
      r > 1 && x.width == r * from.width && x.height == r * from.height) {
    return builder.add("DepthToSpace", {with_zero_channels(builder, y, x.channels * (r * r - 1))},
                       {{"blocksize", r}});
  }
  in.require_same_size(x, from);
  return y;
}

/// The learned factors of a shortcut's terms, as [terms, channels or 1, 1, 1]; empty if it has
/// none.
std::string take_factors(Importer& in, const Section& section, int64_t terms, int64_t channels) {
  const std::string type = section.text("weights_type", "none");
  const std::string normalization = section.text("weights_normalization", "none");
  if (type == "none") return {};
  require(type == "per_feature" || type == "per_layer" || type == "per_channel",
          "weights_type={} is not none, per_feature or per_channel", printable(type));
  require(in.dialect.kind == Dialect::kDarknet, ErrorCode::kUnsupported,
          "weights_type is supported in Darknet's own models only");
  NetworkBuilder& builder = in.builder;
  std::string w = in.take(Parameter::kScale, {terms, type == "per_channel" ? channels : 1, 1, 1});
  if (normalization == "none") return w;
  if (normalization == "softmax") {
    const std::string greatest = builder.add("ReduceMax", {w}, {{"axes", Ints{0}}});
    w = builder.add("Exp", {builder.add("Sub", {w, greatest})});
  } else {
    require(normalization == "relu" || normalization == "avg_relu",
            "weights_normalization={} is not none, relu or softmax", printable(normalization));
    // The floor is that of Darknet's inference path; training uses 0.
    w = builder.add("Max", {w, builder.scalar(0.001F)});
  }
  const std::string sum = builder.add("ReduceSum", {w, builder.ints({0})});
  return builder.add("Div", {w, builder.add("Add", {sum, builder.scalar(1e-4F)})});
}

const Feature& from_layer(const Importer& in, const Section& section) {
  const Ints from = section.integers("from");
  require(from.size() == 1, "from= must name one layer");
  return in.layer(from[0]);
}

/// Joins two layers, of which one may have a single value for each channel.
Feature broadcast_over_cells(Importer& in, const char* type, const Feature& a, const Feature& b) {
  require(a.channels == b.channels, "cannot join {} and {}, which differ in channels", a.shape(),
          b.shape());
  const bool a_is_vector = a.height * a.width == 1;
  if (!a_is_vector && b.height * b.width != 1) in.require_same_size(a, b);
  Feature y = (a_is_vector ? b : a).with(in.builder.add(type, {a.value, b.value}));
  y.floats_per_channel = a.floats_per_channel + b.floats_per_channel;
  return y;
}

}  // namespace

Feature route(Importer& in, const Section& section) {
  const int64_t groups = section.integer("groups", 1);
  const int64_t group = section.integer("group_id", 0, 0);
  require(group < groups, "group_id={} must be below groups={}", group, groups);
  const Ints layers = section.integers("layers");
  const Feature& first = in.layer(layers[0]);
  std::vector<std::string> parts;
  int64_t channels = 0;
  for (const int64_t reference : layers) {
    const Feature& x = in.layer(reference);
    in.require_same_size(first, x);
    require(x.channels % groups == 0, "groups={} does not divide the {} channels of layer {}",
            groups, x.channels, reference);
    const int64_t share = x.channels / groups;
    parts.push_back(groups == 1 ? x.value : channels_of(in.builder, x.value, group * share, share));
    channels += share;
  }
  return {parts.size() == 1 ? parts[0] : in.builder.add("Concat", parts, {{"axis", int64_t{1}}}),
          channels, first.height, first.width};
}

Feature shortcut(Importer& in, const Section& section) {
  const Feature& x = in.previous();
  if (const std::string mode = section.text("mode", "add"); mode != "add") {
    require(mode == "mul", "mode={} is neither add nor mul", printable(mode));
    return in.activated(section, broadcast_over_cells(in, "Mul", x, from_layer(in, section)));
  }
  NetworkBuilder& builder = in.builder;
  const Ints from = section.integers("from");
  const float alpha = section.number("alpha", 1);
  const std::string factors = take_factors(in, section, std::ssize(from) + 1, x.channels);
  const auto term = [&](std::string value, int64_t index, float scale) {
    if (scale != 1) value = builder.add("Mul", {value, builder.scalar(scale)});
    if (factors.empty()) return value;
    const std::string factor = builder.add(
        "Slice", {factors, builder.ints({index}), builder.ints({index + 1}), builder.ints({0})});
    return builder.add("Mul", {value, factor});
  };
  std::string sum = term(x.value, 0, alpha);
  for (int64_t index = 0; index < std::ssize(from); ++index) {
    const Feature& other = in.layer(from[index]);
    require(alpha == 1 || (other.channels >= x.channels && other.width >= x.width),
            ErrorCode::kUnsupported, "alpha is not supported where from= is the smaller layer");
    sum =
        builder.add("Add", {sum, term(fitted(in, other, x), index + 1, section.number("beta", 1))});
  }
  return in.activated(section, x.with(sum));
}

Feature sam(Importer& in, const Section& section) {
  const Feature& from = from_layer(in, section);
  in.require_same_size(in.previous(), from);
  return in.activated(section, broadcast_over_cells(in, "Mul", in.previous(), from));
}

Feature scale_channels(Importer& in, const Section& section) {
  const Feature& gate = in.previous();
  const Feature& from = from_layer(in, section);
  const Feature wanted = section.flag("scale_wh") ? Feature{"", 1, from.height, from.width}
                                                  : Feature{"", from.channels, 1, 1};
  require(gate.shape() == wanted.shape(), "to scale {}, the layer before must be {}, not {}",
          from.shape(), wanted.shape(), gate.shape());
  return in.activated(section, from.with(in.builder.add("Mul", {from.value, gate.value})));
}

Feature shift_channels(Importer& in, const Section& section) {
  return broadcast_over_cells(in, "Add", in.previous(), from_layer(in, section));
}

Feature control_channels(Importer& in, const Section& section) {
  return broadcast_over_cells(in, "Mul", in.previous(), from_layer(in, section));
}

}  // namespace besra::darknet
