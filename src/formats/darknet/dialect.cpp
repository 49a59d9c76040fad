#include "formats/darknet/dialect.hpp"

namespace besra::darknet {

Dialect tell_dialect(const Cfg& cfg, bool torch_weights) {
  require(!cfg.net.has("depth_multiple"), ErrorCode::kUnsupported,
          "lists YOLOv5 modules, as yolo-tensorrt's cfgs do, and not layers. Export the model to "
          "ONNX");
  bool implicit = false;
  bool silu = false;
  bool focus = false;
  bool new_coords = false;
  for (const Section& layer : cfg.layers) {
    implicit |= layer.type == "implicit_add" || layer.type == "implicit_mul";
    silu |= layer.type.starts_with("conv") && layer.text("activation", "") == "silu";
    focus |= layer.type == "reorg" && !layer.has("stride");
    new_coords |= layer.type == "yolo" && layer.flag("new_coords");
  }
  // Darknet knows neither silu nor a [reorg] without a stride, and cannot train without a batch.
  const bool from_torch = (torch_weights || focus) && silu;
  const bool generated = (torch_weights || silu) && !cfg.net.has("batch");
  if (implicit || (from_torch && !new_coords)) {
    return {Dialect::kYolor, 1e-4F,
            "cfg: read as YOLOR's PyTorch model reads it, since Darknet lacks some of its layers: "
            "batch-norm epsilon 1e-4, [reorg] as Focus, and YOLOv5's box formula"};
  }
  if (generated && (new_coords || torch_weights)) {
    return {Dialect::kYolov5, 1e-3F,
            "cfg: read as one that DeepStream-Yolo generated from PyTorch, since it has no "
            "training settings: batch-norm epsilon 1e-3, [reorg] as Focus, pad as (size - 1) / 2"};
  }
  return {.note = silu ? "cfg: read by Darknet's rules, with silu taken as swish"
                       : "cfg: read by Darknet's rules"};
}

}  // namespace besra::darknet
