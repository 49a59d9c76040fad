// A YOLOv3 layer as the operator example::Yolo, with the attributes `anchors` and `stride`.
//   besra detect model.onnx photo.jpg --plugin libyolo_plugin.so --head yolov5
#include <besra/plugin.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <span>
#include <string_view>

#include "yolo_layer.hpp"

namespace {

const YoloLayer& layer_of(const void* state) { return *static_cast<const YoloLayer*>(state); }

const char* keep(const YoloLayer& layer, void** state) {
  if (layer.anchor_count < 1 || layer.anchor_count > YoloLayer::kMostAnchors ||
      !(layer.stride > 0)) {
    return "needs 'anchors', up to 16 pairs of floats, and 'stride', a positive float";
  }
  *state = new (std::nothrow) YoloLayer(layer);
  return *state != nullptr ? nullptr : "out of memory";
}

const char* create(const besra_plugin_attribute* attributes, size_t count, void** state) {
  YoloLayer layer{};
  for (const besra_plugin_attribute& attribute : std::span(attributes, count)) {
    const std::string_view name = attribute.name;
    const size_t floats = attribute.floats != nullptr ? attribute.count : 0;
    if (name == "anchors" && floats % 2 == 0 && floats <= std::size(layer.anchors)) {
      std::copy_n(attribute.floats, floats, layer.anchors);
      layer.anchor_count = static_cast<int>(floats / 2);
    } else if (name == "stride" && floats == 1) {
      layer.stride = attribute.floats[0];
    } else {
      return "takes only 'anchors', up to 16 pairs of floats, and 'stride', a float";
    }
  }
  return keep(layer, state);
}

const char* clone(const void* state, void** copy) { return keep(layer_of(state), copy); }

size_t save(const void* state, void* bytes, size_t capacity) {
  if (capacity >= sizeof(YoloLayer)) std::memcpy(bytes, state, sizeof(YoloLayer));
  return sizeof(YoloLayer);
}

const char* load(const void* bytes, size_t size, void** state) {
  YoloLayer layer{};
  if (size != sizeof layer) return "the saved state has the wrong size";
  std::memcpy(&layer, bytes, size);
  return keep(layer, state);
}

void destroy(void* state) { delete static_cast<YoloLayer*>(state); }

const char* infer(const void* state, besra_plugin_tensors inputs, besra_plugin_tensors outputs) {
  if (inputs.count != 1 || outputs.count != 1) return "needs one input and one output";
  const besra_plugin_tensor& in = inputs.items[0];
  const int anchors = layer_of(state).anchor_count;
  if (in.dtype != BESRA_F32 || in.rank != 4 || in.shape[1] % anchors != 0 ||
      in.shape[1] / anchors < 6) {
    return "needs floats of the shape [images, anchors * (5 + classes), rows, columns]";
  }
  outputs.items[0] = {BESRA_F32,
                      3,
                      {in.shape[0], anchors * in.shape[2] * in.shape[3], in.shape[1] / anchors},
                      nullptr};
  return nullptr;
}

YoloJob make_job(const void* state, const besra_plugin_tensor& in, const besra_plugin_tensor& out) {
  return {layer_of(state),
          static_cast<int>(out.shape[2]),
          static_cast<int>(in.shape[2]),
          static_cast<int>(in.shape[3]),
          out.shape[0] * out.shape[1] * out.shape[2],
          static_cast<const float*>(in.data),
          static_cast<float*>(out.data)};
}

const char* run_cpu(void* state, besra_plugin_tensors inputs, besra_plugin_tensors outputs, void*) {
  const YoloJob job = make_job(state, inputs.items[0], outputs.items[0]);
  for (long index = 0; index < job.count; ++index) decode_element(job, index);
  return nullptr;
}

#ifdef YOLO_PLUGIN_HAS_CUDA
const char* run_cuda(void* state, besra_plugin_tensors inputs, besra_plugin_tensors outputs, void*,
                     void* stream) {
  return launch_on_gpu(make_job(state, inputs.items[0], outputs.items[0]), stream);
}
#else
constexpr auto run_cuda = nullptr;
#endif

constexpr besra_plugin_operator kYolo = {.kind = BESRA_PLUGIN_OPERATOR,
                                         .domain = "example",
                                         .name = "Yolo",
                                         .version = 1,
                                         .create = create,
                                         .clone = clone,
                                         .save = save,
                                         .load = load,
                                         .destroy = destroy,
                                         .infer = infer,
                                         .workspace_size = nullptr,
                                         .run_cpu = run_cpu,
                                         .run_cuda = run_cuda};
constexpr const besra_plugin_operator* kOperators[] = {&kYolo};
constexpr besra_plugin kTable = {BESRA_PLUGIN_VERSION, kOperators, std::size(kOperators)};

}  // namespace

const besra_plugin* besra_plugin_table() { return &kTable; }
