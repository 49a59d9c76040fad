"""Transformers' detectors, tiny and with seeded weights. The oracle is each one's own processor.

Needs torch, torchvision, transformers and onnx.
"""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cases
import torch
import transformers as hf
from PIL import Image
from seeding import aim, calibrate
from torch import Tensor, nn

CLASSES = 7
THRESHOLD = 0.5
SIZE = {"height": 160, "width": 160}
# Small enough to export in seconds. The last stages of both backbones give the three levels.
DECODER = {
    "num_labels": CLASSES,
    "num_queries": 40,
    "decoder_layers": 2,
    "d_model": 64,
    "encoder_hidden_dim": 64,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
    "decoder_in_channels": [64, 64, 64],
}


class Outputs(nn.Module):
    """The two outputs that Optimum's exporter keeps."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(*inputs)
        return outputs.logits, outputs.pred_boxes


def export(
    folder: Path, family: str, model: Any, processor: Any, classes: Any, tall: bool = False
) -> None:
    pixels = cases.picture(187, 301) if tall else cases.picture()
    inputs = processor(Image.fromarray(pixels), return_tensors="pt")
    masked = "pixel_mask" in inspect.signature(model.forward).parameters and "pixel_mask" in inputs
    names = ["pixel_values", "pixel_mask"][: 1 + masked]
    example = tuple(inputs[name] for name in names)
    softmax = family == "detr"
    calibrate(model, lambda: model(*example), dict.fromkeys(classes, (-2.0, 2.0)))

    def predict() -> Any:
        sizes = [pixels.shape[:2]]
        return processor.post_process_object_detection(model(*example), target_sizes=sizes)[0]

    aim(classes, lambda: len(predict()["scores"]), 15, background=CLASSES if softmax else None)
    found = predict()
    expected = cases.detections(found["boxes"], found["scores"], found["labels"])
    cases.write_case(folder, pixels, family, expected, THRESHOLD)
    processor.save_pretrained(folder)
    model.config.save_pretrained(folder)
    # As Optimum exports: through TorchScript, and with the picture's size left open.
    axes = {"pixel_values": {2: "height", 3: "width"}, "pixel_mask": {1: "height", 2: "width"}}
    torch.onnx.export(
        Outputs(model).eval(),
        example,
        str(folder / "model.onnx"),
        input_names=names,
        output_names=["logits", "pred_boxes"],
        dynamic_axes=None if family == "rt-detr" else {name: axes[name] for name in names},
        opset_version=17,
        dynamo=False,
    )


def yolos(folder: Path, **settings: Any) -> None:
    config = hf.YolosConfig(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=128,
        image_size=[128, 192],
        num_detection_tokens=30,
        num_labels=CLASSES,
    )
    torch.manual_seed(0)
    model = hf.YolosForObjectDetection(config)
    nn.init.normal_(model.vit.embeddings.detection_tokens, std=1.0)
    classes = [model.class_labels_classifier.layers[-1]]
    export(folder, "detr", model, hf.YolosImageProcessor(**settings), classes)


def real_time(folder: Path, make: Callable[[], Any], **settings: Any) -> None:
    torch.manual_seed(0)
    model = make()
    processor = hf.RTDetrImageProcessor(**{"size": SIZE, **settings})
    export(folder, "rt-detr", model, processor, list(model.model.decoder.class_embed))


def rt_detr() -> Any:
    sizes = [16, 32, 64, 128]
    backbone = hf.RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=sizes,
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = hf.RTDetrConfig(backbone_config=backbone, encoder_in_channels=sizes[1:], **DECODER)
    return hf.RTDetrForObjectDetection(config)


def d_fine() -> Any:
    backbone = hf.HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 32, 64, 128],
        stage_mid_channels=[16, 16, 32, 32],
        stage_out_channels=[32, 64, 128, 128],
        hidden_sizes=[32, 64, 128, 128],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[2] * 4,
        out_indices=[2, 3, 4],
    )
    config = hf.DFineConfig(backbone_config=backbone, encoder_in_channels=[64, 128, 128], **DECODER)
    return hf.DFineForObjectDetection(config)


def with_res_net(folder: Path, name: str, tall: bool = False, **settings: Any) -> None:
    backbone = hf.ResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 64, 128],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = getattr(hf, f"{name}Config")(
        backbone_config=backbone,
        encoder_layers=1,
        **DECODER,
    )
    torch.manual_seed(0)
    model = getattr(hf, f"{name}ForObjectDetection")(config)
    classes = getattr(model, "class_labels_classifier", None) or model.class_embed[-1]
    processor = getattr(hf, f"{name}ImageProcessor")(**settings)
    family = "detr" if name == "Detr" else "deformable-detr"
    export(folder, family, model, processor, [classes], tall)


if __name__ == "__main__":
    edges = {"shortest_edge": 128, "longest_edge": 1333}
    bounds = {"max_height": 160, "max_width": 160}
    square = {"height": 160, "width": 160}
    detr = partial(with_res_net, name="Detr")
    makers = {
        "detr": partial(detr, size=edges),
        "detr-longest-edge": partial(detr, size=edges | {"longest_edge": 170}, tall=True),
        "detr-max-size": partial(detr, size=bounds),
        "detr-padded": partial(detr, size=bounds, do_pad=True, pad_size=square),
        "detr-own-mean": partial(
            detr, size=square, image_mean=[0.3, 0.5, 0.6], image_std=[0.4, 0.3, 0.2], resample=3
        ),
        "yolos": partial(yolos, size=edges | {"shortest_edge": 120}),
        "conditional-detr": partial(with_res_net, name="ConditionalDetr", size=edges),
        "deformable-detr": partial(with_res_net, name="DeformableDetr", size=edges),
        "rt-detr": partial(real_time, make=rt_detr),
        "d-fine": partial(real_time, make=d_fine, do_normalize=True),
    }
    cases.main({f"transformers-{name}": maker for name, maker in makers.items()})
