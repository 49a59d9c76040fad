#include "runtime/image_inputs.hpp"

#include "core/device.hpp"
#include "heads/heads.hpp"
#include "resolve/resolve.hpp"

namespace besra {
namespace {

bool is_channel_count(int64_t extent) { return extent == 1 || extent == 3; }

/// A detector's own pre-processing, or else the usual one.
Preprocess usual_preprocess(const OpenedModel& opened) {
  const Model model = resolve_if_detector(opened.model, opened.config.options).model;
  return overridden(model.preprocess.value_or(Preprocess{}), model.stated_preprocess);
}

}  // namespace

// The back end has threads of its own, which these must not keep from their cores.
ImageInputs::ImageInputs(const OpenedModel& opened)
    : pool_(threads_for(opened.config.options), {}) {
  const Preprocess usual = usual_preprocess(opened);
  for (const TensorInfo& info : opened.model.network.inputs) {
    Slot& input = inputs_.emplace_back(
        Slot{.name = info.name, .dtype = is_float(info.dtype) ? DType::kF32 : info.dtype});
    if (const auto fixed = opened.inputs.find(info.name); fixed != opened.inputs.end())
      input.fixed = fixed->second;
    const Shape& shape = info.shape;
    if (shape.size() != 4 || (!is_channel_count(shape[1]) && !is_channel_count(shape[3]))) continue;
    input.is_planar = is_channel_count(shape[1]);
    Preprocess& preprocess = input.preprocess.emplace(usual);
    preprocess.pad_stride = 0;  // The frames of a batch must come to one size.
    preprocess.channels = static_cast<int>(shape[input.is_planar ? 1 : 3]);
    const int64_t* sides = &shape[input.is_planar ? 2 : 1];
    if (sides[0] > 0 && sides[1] > 0)
      preprocess.size = {static_cast<int>(sides[1]), static_cast<int>(sides[0])};
    // A Session runs the whole graph, which resizes from its own size.
    if (preprocess.graph_size != Size{}) preprocess.size = preprocess.graph_size;
    // Bytes are pixels as they are.
    if (!is_float(info.dtype))
      preprocess = overridden(preprocess, {.mean = {{0, 0, 0}}, .std = {{1, 1, 1}}});
  }
}

Tensor ImageInputs::preprocess(std::size_t index, std::span<const Frame> frames) {
  constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
  Slot& input = inputs_[index];
  Tensor& buffer = input.buffer;
  require(input.preprocess.has_value(), kWrong, "input '{}' is not an image of 1 or 3 channels",
          input.name);
  require(!frames.empty(), kWrong, "input '{}' was given no frames", input.name);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const PlacedImage image = place(*input.preprocess, with_defaults(frames[i], input.fixed));
    const Size size = image.placement.input;
    const int64_t channels = image.preprocess.channels;
    const int64_t pixels = int64_t{size.width} * size.height;
    const Shape shape = input.is_planar
                            ? Shape{std::ssize(frames), channels, size.height, size.width}
                            : Shape{std::ssize(frames), size.height, size.width, channels};
    if (i == 0 && buffer.shape() != shape) buffer = Tensor(DType::kF32, shape);
    require(buffer.shape() == shape, kWrong,
            "the frames of input '{}' come to different sizes: give them one", input.name);
    float* out = &buffer.values<float>()[i * pixels * channels];
    if (input.is_planar) interleaved_.resize(pixels * channels);
    preprocess_image(image.view, image.preprocess, image.placement,
                     input.is_planar ? interleaved_.data() : out, pool_);
    if (!input.is_planar) continue;
    pool_.parallel_for(channels, [&](int64_t c, int) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        out[c * pixels + pixel] = interleaved_[pixel * channels + c];
    });
  }
  return buffer.to(input.dtype);
}

}  // namespace besra
