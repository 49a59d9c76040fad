#include "formats/ssd/pixels.hpp"

namespace besra::ssd {
namespace {

constexpr std::array<float, 3> kImageNetMean{104, 117, 123};
constexpr std::array<float, 3> kMiddle{127.5F, 127.5F, 127.5F};

/// The mean and the deviation of the input during training, if a batch norm on it recorded them.
std::optional<std::array<float, 2>> input_statistics(const Network& network) {
  for (const Layer& layer : network.layers) {
    if (layer.type != "BatchNormalization" || layer.inputs[0] != network.inputs[0].name) continue;
    const auto first = [&](int input) {
      const std::vector<float> values = to_vector<float>(network.weights.at(layer.inputs[input]));
      return values.empty() ? 0 : values.front();
    };
    // Exactly 0 is what remains where the statistics were folded into the next layer.
    if (first(3) != 0) return std::array{first(3), std::sqrt(first(4))};
  }
  return std::nullopt;
}

bool has_depthwise_layers(const Network& network) {
  return std::ranges::any_of(network.layers, [](const Layer& layer) {
    const auto group = layer.attributes.find("group");
    return group != layer.attributes.end() && std::get<int64_t>(group->second) > 4;
  });
}

}  // namespace

bool is_opencv_face_detector(const Network& network) {
  return std::ranges::all_of(
      std::array{"data_bn", "conv1_h", "layer_64_1_conv1_h"}, [&](auto name) {
        return std::ranges::any_of(
            network.layers, [&](const Layer& layer) { return layer.name.starts_with(name); });
      });
}

void state_bgr_pixels(Model& model, std::array<float, 3> mean, float deviation,
                      const Evidence& why) {
  PreprocessOptions& stated = model.stated_preprocess;
  stated.color = ColorOrder::kBgr;
  stated.mean = mean;
  stated.std = {deviation, deviation, deviation};
  for (const char* name : {"color", "mean", "std"}) model.evidence[name] = why;
}

void assume_caffe_pixels(Model& model) {
  if (is_opencv_face_detector(model.network)) {
    // It was trained with 117, but OpenCV has always documented and used 177.
    state_bgr_pixels(model, {104, 177, 123}, 1,
                     {Evidence::kProved, "the layers are those of OpenCV's face detector"});
  } else if (const auto statistics = input_statistics(model.network)) {
    const auto [mean, deviation] = *statistics;
    const bool centred = mean < deviation;
    const Evidence why{Evidence::kProved, "the statistics of the input's batch norm"};
    if (deviation > 5) {
      state_bgr_pixels(model, centred ? kImageNetMean : std::array<float, 3>{}, 1, why);
    } else {
      state_bgr_pixels(model, centred ? kMiddle : std::array<float, 3>{}, centred ? 127.5F : 255,
                       why);
    }
  } else if (const Shape& shape = model.network.inputs[0].shape;
             shape.size() == 4 && shape[1] == 1) {
    state_bgr_pixels(model, {}, 255, {Evidence::kAssumed, "usual for a grey network"});
  } else if (has_depthwise_layers(model.network)) {
    state_bgr_pixels(model, kMiddle, 127.5F, {Evidence::kAssumed, "usual for MobileNet-SSD"});
  } else {
    state_bgr_pixels(model, kImageNetMean, 1, {Evidence::kAssumed, "usual for VGG-SSD"});
  }
}

}  // namespace besra::ssd
