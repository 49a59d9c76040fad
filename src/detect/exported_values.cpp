#include "detect/exported_values.hpp"

#include "network/order.hpp"

namespace besra::exported {

std::string scores_of_level(std::size_t level) { return fmt::format("{}/{}", kScores, level); }

std::string side_value(InputRole role) {
  switch (role) {
    case InputRole::kScaleHw:
      return "besra/scale_hw";
    case InputRole::kResizedSizeHw:
      return "besra/resized_size_hw";
    case InputRole::kSourceSizeWh:
      return "besra/source_size_wh";
    case InputRole::kPixelMask:
      return "besra/pixel_mask";
    default:
      fail(ErrorCode::kInternal, "the image is not a side input");
  }
}

Model fed_past_placement(Model model) {
  Network& network = model.network;
  if (model.head.family != "besra" || !model.preprocess || network.inputs.size() != 1) return model;
  const auto producer_of = [&](const std::string& name) {
    return std::ranges::find(network.layers, std::vector{name}, &Layer::outputs);
  };
  const auto [width, height] = model.preprocess->size;
  for (const int channels : {1, 3}) {
    const auto layer = producer_of(channels == 1 ? kGrayPicture : kPicture);
    if (layer == network.layers.end()) continue;
    TensorInfo& image = network.inputs[0];
    image = {image.name, DType::kF32, {1, channels, height, width}};
    *layer = {.type = "Identity", .inputs = {image.name}, .outputs = layer->outputs};
    model.input_roles = {InputRole::kImage};
    model.preprocess->channels = channels;
  }
  using enum InputRole;
  for (const InputRole role : {kScaleHw, kResizedSizeHw, kSourceSizeWh, kPixelMask}) {
    const auto layer = producer_of(side_value(role));
    if (layer == network.layers.end()) continue;
    network.layers.erase(layer);
    network.inputs.push_back({side_value(role), DType::kF32,
                              role == kPixelMask ? Shape{1, height, width} : Shape{1, 2}});
    model.input_roles.push_back(role);
  }
  network = without_unused(std::move(network));
  return model;
}

}  // namespace besra::exported
