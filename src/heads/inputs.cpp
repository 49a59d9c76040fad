#include "heads/inputs.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "heads/heads.hpp"
#include "text/text_inputs.hpp"

namespace besra {
namespace heads {
namespace {

bool is_image(InputRole role) {
  return role == InputRole::kImage || role == InputRole::kImageChannelsLast;
}

std::optional<InputRole> role_of(const TensorInfo& input) {
  // Two numbers say nothing of themselves, so these go by the names that their exporters give.
  static const std::map<std::string, InputRole> kNamed{
      {"scale_factor", InputRole::kScaleHw},
      {"im_shape", InputRole::kResizedSizeHw},
      {"orig_target_sizes", InputRole::kSourceSizeWh},
      {"pixel_mask", InputRole::kPixelMask}};
  if (const auto named = kNamed.find(input.name); named != kNamed.end()) return named->second;
  const Shape& shape = input.shape;
  if (shape.size() != 3 && shape.size() != 4) return std::nullopt;
  const int64_t first = shape[shape.size() - 3];
  if (first == 3 || (first == 1 && shape.size() == 4)) return InputRole::kImage;
  if (shape.back() == 3 || shape.back() == 1) return InputRole::kImageChannelsLast;
  return first < 0 && shape.size() == 4 ? std::optional(InputRole::kImage) : std::nullopt;
}

}  // namespace

std::vector<InputRole> find_input_roles(const Network& network) {
  std::vector<InputRole> roles;
  const bool has_text = takes_text(network);
  for (const TensorInfo& input : network.inputs) {
    const auto role = has_text && text_input_of(input) ? InputRole::kText : role_of(input);
    require(role.has_value(), ErrorCode::kUnsupported,
            "input '{}' is {}, which is neither an image nor a side input that Besra can fill",
            printable(input.name), TensorType{input.dtype, input.shape});
    roles.push_back(*role);
  }
  const auto images = std::ranges::count_if(roles, is_image);
  require(images == 1, ErrorCode::kUnsupported, "a detector takes one image, but this takes {}",
          images);
  return roles;
}

ImageInput image_input(const Model& model) {
  const auto role = std::ranges::find_if(model.input_roles, is_image);
  ImageInput image{.index = static_cast<int>(role - model.input_roles.begin()),
                   .channels_last = *role == InputRole::kImageChannelsLast};
  const Shape& shape = model.network.inputs[image.index].shape;
  const auto from_end = [&](int axis) {
    const int64_t extent = shape.end()[-axis];
    require(extent != 0 && extent <= limits::kInputSide, ErrorCode::kLimitExceeded,
            "the image input has a side of {}, but it must be from 1 to {}", extent,
            limits::kInputSide);
    return static_cast<int>(std::max<int64_t>(extent, 0));
  };
  if (shape.size() == 4) image.batch = std::max<int64_t>(shape[0], 1);
  require(image.batch <= limits::kBatch, ErrorCode::kLimitExceeded,
          "the image input has a batch of {}, but the limit is {}", image.batch, limits::kBatch);
  image.channels = from_end(image.channels_last ? 1 : 3) == 1 ? 1 : 3;
  image.size =
      image.channels_last ? Size{from_end(2), from_end(3)} : Size{from_end(1), from_end(2)};
  return image;
}

Graph with_pixel_input(const Graph& graph, const ImageInput& image) {
  const TensorType& wanted = graph.type(graph.inputs()[image.index]);
  Shape shape{1, wanted.shape.end()[-3], wanted.shape.end()[-2], wanted.shape.back()};
  if (!image.channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  Graph target;
  for (const ValueId id : graph.inputs()) {
    const bool pixels = id == graph.inputs()[image.index];
    target.add_input(graph.value(id).name,
                     pixels ? TensorType{DType::kF32, shape} : graph.type(id));
  }
  std::vector<ValueId> inputs = target.inputs();
  ValueId& x = inputs[image.index];
  const auto apply = [&](Op op) { x = target.add(std::move(op), {x}, "image input"); };
  if (!image.channels_last) apply(op::Transpose{{0, 3, 1, 2}});
  if (wanted.rank() == 3) apply(op::Reshape{wanted.shape});
  if (const Node* dequantize = signed_coding(graph, graph.inputs()[image.index])) {
    const auto copy = [&](int input) {
      return target.add_constant(graph.constant(dequantize->inputs[input]));
    };
    x = target.add(op::Quantize{}, {x, copy(1), copy(2)}, "image input");
  } else if (wanted.dtype != DType::kF32) {
    apply(op::Unary{op::Unary::kRound});
    apply(op::Cast{wanted.dtype});
  }
  Rewriter rewriter(graph, std::move(target), inputs);
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  return std::move(rewriter).finish();
}

const Node* signed_coding(const Graph& graph, ValueId input) {
  if (graph.type(input).dtype != DType::kI8) return nullptr;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Dequantize>() != nullptr && node.inputs[0] == input &&
        graph.constant(node.inputs[1]) && graph.constant(node.inputs[2])) {
      return &node;
    }
  }
  return nullptr;
}

}  // namespace heads

std::optional<std::vector<Shape>> declared_shapes(const Network& network,
                                                  std::optional<Size> size) {
  std::vector<Shape> shapes;
  for (const TensorInfo& input : network.inputs) {
    Shape& shape = shapes.emplace_back(input.shape);
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;
    const auto open = std::ranges::find(shape, -1);
    if (size && shape.size() == 4 && shape.end() - open >= 2 && open[1] < 0) {
      open[0] = size->height;
      open[1] = size->width;
    }
    if (std::ranges::count(shape, -1) > 0) return std::nullopt;
  }
  return shapes;
}

Graph taking_pixels(const Graph& graph, const Model& model) {
  return heads::with_pixel_input(prune(graph), heads::image_input(model));
}

std::vector<Shape> input_shapes(const Model& model, Size input_size) {
  const heads::ImageInput image = heads::image_input(model);
  if (model.preprocess && model.preprocess->graph_size != Size{})
    input_size = model.preprocess->graph_size;
  std::vector<Shape> shapes;
  for (const TensorInfo& input : model.network.inputs) {
    const InputRole role = model.input_roles[shapes.size()];
    if (role == InputRole::kText) {
      // They are all fixed once the model has been specialised for its prompts.
      std::ranges::replace(shapes.emplace_back(input.shape), -1, 1);
      continue;
    }
    Shape shape{1, 2};
    if (role == InputRole::kImage) {
      shape = {1, image.channels, input_size.height, input_size.width};
    } else if (role == InputRole::kImageChannelsLast) {
      shape = {1, input_size.height, input_size.width, image.channels};
    } else if (role == InputRole::kPixelMask) {
      shape = {1, input_size.height, input_size.width};
      for (std::size_t axis = 1; axis < 3 && input.shape.size() == 3; ++axis) {
        if (input.shape[axis] > 0) shape[axis] = input.shape[axis];
      }
    }
    shape[0] = image.batch;
    if (input.shape.size() + 1 == shape.size()) shape.erase(shape.begin());
    shapes.push_back(std::move(shape));
  }
  return shapes;
}

}  // namespace besra
