#include "formats/paddle/operators.hpp"

namespace besra::paddle {
namespace {

using C = const OpContext&;

Attributes window_of(C c) {
  Attributes attributes{{"strides", c.op.integers("strides")}};
  const std::string_view algorithm = c.op.text("padding_algorithm");
  const Ints pads = c.op.integers("paddings");
  if (algorithm == "SAME") {
    attributes["auto_pad"] = "SAME_UPPER";
  } else if (algorithm != "VALID") {
    require(pads.size() == 2 || pads.size() == 4, "cannot have the paddings {}", pads);
    attributes["pads"] = pads.size() == 2 ? Ints{pads[0], pads[1], pads[0], pads[1]}
                                          : Ints{pads[0], pads[2], pads[1], pads[3]};
  }
  return attributes;
}

Attributes filter_window_of(C c) {
  Attributes attributes = window_of(c);
  attributes["group"] = c.op.integer("groups", 1);
  // Paddle drops the dilations with this padding.
  if (!attributes.contains("auto_pad")) attributes["dilations"] = c.op.integers("dilations");
  return attributes;
}

Names convolve(C c) {
  return {c.w.add("Conv", {c.in("Input"), c.in("Filter"), c.has("Bias") ? c.in("Bias") : ""},
                  filter_window_of(c))};
}

Names deform(C c) {
  Attributes attributes = filter_window_of(c);
  attributes["offset_group"] = c.op.integer("deformable_groups", 1);
  return {c.w.add(
      "DeformConv",
      {c.in("Input"), c.in("Filter"), c.in("Offset"), "", c.has("Mask") ? c.in("Mask") : ""},
      attributes)};
}

Names batch_norm(C c) {
  return {c.w.add("BatchNormalization",
                  {c.in(), c.in("Scale"), c.in("Bias"), c.in("Mean"), c.in("Variance")},
                  {{"epsilon", c.op.real("epsilon", 1e-5F)}})};
}

Names pool(C c) {
  const bool mean = c.op.text("pooling_type") == "avg";
  const Ints size = c.op.integers("ksize");
  if (c.op.flag("global_pooling") || c.op.flag("adaptive")) {
    require(c.op.flag("global_pooling") || size == Ints{1, 1}, ErrorCode::kUnsupported,
            "Besra lacks adaptive pooling to {}", size);
    return {c.w.add(mean ? "GlobalAveragePool" : "GlobalMaxPool", {c.in()})};
  }
  Attributes attributes = window_of(c);
  attributes["kernel_shape"] = size;
  attributes["ceil_mode"] = c.op.integer("ceil_mode");
  if (mean) attributes["count_include_pad"] = c.op.flag("exclusive", true) ? 0 : 1;
  return {c.w.add(mean ? "AveragePool" : "MaxPool", {c.in()}, attributes)};
}

Names resize(C c) {
  Writer& w = c.w;
  const bool nearest = c.op.type.starts_with("nearest");
  const bool corners = c.op.flag("align_corners");
  const char* mapping = nearest || c.op.integer("align_mode", 1) == 1 ? "asymmetric" : "half_pixel";
  const Attributes attributes{
      {"mode", nearest ? "nearest" : "linear"},
      {"coordinate_transformation_mode", corners ? "align_corners" : mapping},
      {"nearest_mode", corners ? "round_prefer_ceil" : "floor"}};
  require(!c.has("Scale"), ErrorCode::kUnsupported, "Besra lacks a scale that is computed");
  const bool given = c.has("OutSize") || c.has("SizeTensor");
  const std::vector<double> scales = c.op.numbers("scale");
  if (!given && !scales.empty() && scales[0] > 0) {
    const std::string all =
        w.floats({1, 1, static_cast<float>(scales[0]), static_cast<float>(scales.back())});
    return {w.add("Resize", {c.in(), "", all}, attributes)};
  }
  const std::string size = given ? c.list("OutSize", "SizeTensor", "")
                                 : w.ints({c.op.integer("out_h"), c.op.integer("out_w")});
  return {
      w.add("Resize", {c.in(), "", "", w.concat({w.extents(c.in(), 0, 2), size}, 0)}, attributes)};
}

}  // namespace

std::span<const OperatorKind> image_operators() {
  static constexpr OperatorKind kKinds[] = {
      {"batch_norm", batch_norm, "Y"},
      {"bilinear_interp", resize},
      {"bilinear_interp_v2", resize},
      {"conv2d", convolve, "Output"},
      {"deformable_conv", deform, "Output"},
      {"depthwise_conv2d", convolve, "Output"},
      {"nearest_interp", resize},
      {"nearest_interp_v2", resize},
      {"pool2d", pool},
      {"sync_batch_norm", batch_norm, "Y"},
  };
  return kKinds;
}

}  // namespace besra::paddle
