// The operations that see a value as a batch of images.

#include "formats/tensorflow/operation.hpp"

namespace besra::tensorflow {
namespace {

using T = Translator&;
using Op = const Operation&;

/// Adds one of ONNX's layers, whose first input and whose output have their channels first.
std::string on_planes(Writer& w, std::string type, Names inputs, Attributes attributes) {
  inputs[0] = w.transpose(inputs[0], {0, 3, 1, 2});
  return w.transpose(w.add(std::move(type), std::move(inputs), std::move(attributes)),
                     {0, 2, 3, 1});
}

/// The (y, x) of an attribute that has an entry for each of the four axes.
Ints spatial(Op op, std::string_view name) {
  const Ints all = op.has(name) ? op.integers(name) : Ints(4, 1);
  require(all.size() == 4 && all[0] == 1 && all[3] == 1, ErrorCode::kUnsupported,
          "'{}' cannot be {}", name, all);
  return {all[1], all[2]};
}

Attributes window_of(Op op) {
  Attributes attributes{{"strides", spatial(op, "strides")}};
  const std::string padding = op.text("padding");
  if (padding == "SAME") {
    attributes["auto_pad"] = "SAME_UPPER";
  } else if (padding != "VALID") {
    const Ints pads = op.integers("explicit_paddings");
    require(padding == "EXPLICIT" && pads.size() == 8, "needs a padding: SAME, VALID or EXPLICIT");
    attributes["pads"] = Ints{pads[2], pads[4], pads[3], pads[5]};
  }
  return attributes;
}

Names depthwise(T t, Op op) {
  const Shape shape = t.weight_shape(op[1]);
  require(shape.size() == 4, ErrorCode::kUnsupported, "needs a constant filter of four axes");
  const std::string filter = t.w.reshape(op[1], {0, 0, -1, 1});
  return {t.convolve(op, t.w.transpose(filter, {2, 3, 0, 1}), "", shape[2])};
}

Names pool(T t, Op op) {
  Attributes attributes = window_of(op);
  attributes["kernel_shape"] = spatial(op, "ksize");
  return {on_planes(t.w, op.type == "MaxPool" ? "MaxPool" : "AveragePool", {op[0]}, attributes)};
}

Names resize(T t, Op op) {
  Writer& w = t.w;
  const bool nearest = op.type == "ResizeNearestNeighbor";
  const bool corners = op.flag("align_corners");
  const bool centres = op.flag("half_pixel_centers");
  const std::string planes = w.transpose(op[0], {0, 3, 1, 2});
  const std::string sizes = w.concat({w.extents(planes, 0, 2), t.index_list(op[1])}, 0);
  const char* mapping = centres ? "half_pixel" : "asymmetric";
  const Attributes attributes{
      {"mode", nearest ? "nearest" : "linear"},
      {"coordinate_transformation_mode", corners ? "align_corners" : mapping},
      {"nearest_mode", corners || centres ? "round_prefer_ceil" : "floor"}};
  return {w.transpose(w.add("Resize", {planes, "", "", sizes}, attributes), {0, 2, 3, 1})};
}

Names move_blocks(T t, Op op) {
  return {on_planes(t.w, op.type, {op[0]}, {{"blocksize", op.integer("block_size")}})};
}

Names local_response(T t, Op op) {
  const int64_t size = 2 * std::clamp<int64_t>(op.integer("depth_radius", 5), -1, 1 << 20) + 1;
  return {on_planes(t.w, "LRN", {op[0]},
                    {{"size", size},
                     {"alpha", op.real("alpha", 1) * static_cast<float>(size)},
                     {"beta", op.real("beta", 0.5F)},
                     {"bias", op.real("bias", 1)}})};
}

/// Pads the rows and the columns by `amounts` [2, 2], or with `sign` -1 crops them.
std::string pad_image(T t, const std::string& x, const std::string& amounts, int64_t sign) {
  Writer& w = t.w;
  const std::string listed = w.concat({t.index_list(amounts), w.ints({0})}, 0);
  const std::string pads = w.gather(listed, w.ints({4, 0, 2, 4, 4, 1, 3, 4}));
  return w.add("Pad", {x, w.add("Mul", {pads, w.integer(sign)})});
}

Names space_to_batch(T t, Op op) {
  const Ints block = t.constant_ints(op[1]);
  require(block.size() == 2, ErrorCode::kUnsupported, "needs a block of two axes");
  const std::string padded = pad_image(t, op[0], op[2], 1);
  if (block != Ints{1, 1}) t.blocks[padded] = block;
  return {padded};
}

Names batch_to_space(T t, Op op) {
  const auto block = t.blocks.find(op[0]);
  // OpenCV's text graphs leave out the block and the crops where they do nothing.
  const Ints wanted = op.inputs.size() == 1 ? Ints{1, 1} : t.constant_ints(op[1]);
  require(wanted == (block == t.blocks.end() ? Ints{1, 1} : block->second), ErrorCode::kUnsupported,
          "Besra reads BatchToSpaceND only as part of a dilated convolution");
  return {op.inputs.size() == 1 ? op[0] : pad_image(t, op[0], op[2], -1)};
}

}  // namespace

std::string Translator::convolve(Op op, const std::string& filter, const std::string& bias,
                                 int64_t groups) {
  Attributes attributes = window_of(op);
  attributes["group"] = groups;
  Ints dilations = spatial(op, "dilations");
  std::string x = op[0];
  // ONNX Runtime refuses automatic padding with dilations.
  if (dilations != Ints{1, 1} && spatial(op, "strides") == Ints{1, 1} &&
      attributes.erase("auto_pad") > 0) {
    const std::string gaps = w.add("Sub", {w.extents(filter, 2, 4), w.integer(1)});
    const std::string total = w.unsqueeze(w.add("Mul", {gaps, w.ints(dilations)}), {1});
    const std::string halves = w.add("Div", {w.add("Add", {total, w.ints({0, 1})}), w.integer(2)});
    x = pad_image(*this, x, halves, 1);
  }
  if (const auto block = blocks.find(op[0]); block != blocks.end()) {
    require(op.text("padding") == "VALID" && spatial(op, "strides") == Ints{1, 1} &&
                dilations == Ints{1, 1},
            ErrorCode::kUnsupported, "after SpaceToBatchND, Besra reads only a plain convolution");
    dilations = block->second;
  }
  attributes["dilations"] = dilations;
  std::string y = on_planes(w, "Conv", {x, filter, bias}, std::move(attributes));
  follow(y, op[0]);
  return y;
}

std::string Translator::deconvolve(Op op, const std::string& x, const std::string& filter,
                                   const std::string& bias) {
  require(op.text("padding") != "EXPLICIT" && spatial(op, "dilations") == Ints{1, 1} &&
              !blocks.contains(x),
          ErrorCode::kUnsupported, "Besra lacks this with dilations or explicit padding");
  // The wanted size may be computed, so all that the windows cover is made, and then cut to it.
  std::string y =
      on_planes(w, "ConvTranspose", {x, filter, ""}, {{"strides", spatial(op, "strides")}});
  const std::string excess =
      w.add("Sub", {w.extents(y, 1, 3), w.slice(index_list(op[0]), 0, 1, 3)});
  const std::string before = w.add("Div", {w.add("Max", {excess, w.integer(0)}), w.integer(2)});
  const std::string crops = w.concat({before, w.add("Sub", {excess, before})}, 0);
  y = pad_image(*this, y, w.gather(crops, w.ints({0, 2, 1, 3})), -1);
  return bias.empty() ? y : w.add("Add", {y, bias});
}

std::span<const OperationKind> image_operations() {
  static constexpr OperationKind kKinds[] = {
      {"AvgPool", pool},
      {"BatchToSpaceND", batch_to_space},
      {"Conv2D",
       [](T t, Op op) { return Names{t.convolve(op, t.w.transpose(op[1], {3, 2, 0, 1}), "", 1)}; }},
      {"Conv2DBackpropInput",
       [](T t, Op op) {
         return Names{t.deconvolve(op, op[2], t.w.transpose(op[1], {3, 2, 0, 1}), "")};
       }},
      {"DepthToSpace", move_blocks},
      {"DepthwiseConv2dNative", depthwise},
      {"LRN", local_response},
      {"MaxPool", pool},
      {"ResizeBilinear", resize},
      {"ResizeNearestNeighbor", resize},
      {"SpaceToBatchND", space_to_batch},
      {"SpaceToDepth", move_blocks},
  };
  return kKinds;
}

}  // namespace besra::tensorflow
