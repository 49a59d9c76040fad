"""Detection transformers with seeded weights. The oracle is each one's own processor.

Needs torch, torchvision, transformers, rfdetr 1.3, onnx and opencv-python-headless.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cases
import torch
import transformers as hf
from PIL import Image
from seeding import calibrate
from torch import Tensor, nn

CLASSES = 7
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

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(pixel_values=pixel_values)
        return outputs.logits, outputs.pred_boxes


def export(folder: Path, family: str, model: Any, processor: Any, heads: Any) -> None:
    pixels = cases.picture()
    image = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"]
    calibrate(model, lambda: model(pixel_values=image), heads)
    torch.onnx.export(
        Outputs(model).eval(),
        (image,),
        str(folder / "model.onnx"),
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
        opset_version=17,
    )
    found = processor.post_process_object_detection(
        model(pixel_values=image), threshold=0.05, target_sizes=[pixels.shape[:2]]
    )[0]
    expected = cases.detections(found["boxes"], found["scores"], found["labels"])
    cases.write_case(
        folder, pixels, family, expected, [] if family == "detr" else ["--multi-label"]
    )


def yolos(folder: Path) -> None:
    config = hf.YolosConfig(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=128,
        image_size=[128, 192],
        num_detection_tokens=30,
        num_labels=CLASSES,
    )
    model = hf.YolosForObjectDetection(config)
    nn.init.normal_(model.vit.embeddings.detection_tokens, std=1.0)
    processor = hf.YolosImageProcessor(size={"shortest_edge": 128, "longest_edge": 1333})
    heads = {model.class_labels_classifier.layers[-1]: (0.0, 2.0)}
    export(folder, "detr", model, processor, heads)


def real_time(folder: Path, make: Callable[[], Any]) -> None:
    model = make()
    heads = dict.fromkeys(model.model.decoder.class_embed, (-2.5, 1.5))
    export(folder, "rt-detr", model, hf.RTDetrImageProcessor(size=SIZE), heads)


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


def with_reference_points(folder: Path, configure: Any, make: Any, processor: Any) -> None:
    backbone = hf.ResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 64, 128],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = configure(
        backbone_config=backbone,
        backbone=None,
        use_timm_backbone=False,
        use_pretrained_backbone=False,
        encoder_layers=1,
        **DECODER,
    )
    model = make(config)
    classes = getattr(model, "class_labels_classifier", None) or model.class_embed[-1]
    size = {"shortest_edge": 128, "longest_edge": 1333}
    export(folder, "deformable-detr", model, processor(size=size), {classes: (-2.5, 1.5)})


def rf_detr(folder: Path) -> None:
    from rfdetr import RFDETRNano  # Slow to import, and only this case needs it.

    detector = RFDETRNano(pretrain_weights=None, num_classes=CLASSES, resolution=320, device="cpu")
    model = detector.model.model
    pixels = cases.picture()
    # It trains on Pillow's 8-bit resize, but predict() resizes floats. Untrained, half of its
    # queries change places over that half of a grey level, so it gets the former.
    photo = Image.fromarray(pixels).resize((320, 320), Image.Resampling.BILINEAR)
    example = torch.from_numpy(cases.planar(cases.picture(320, 320))) / 64 - 2
    calibrate(model, lambda: model(example), {model.class_embed: (-4.0, 1.5)})
    found = detector.predict(photo, threshold=0.05)
    detector.export(output_dir=str(folder), verbose=False)
    (folder / "inference_model.onnx").rename(folder / "model.onnx")
    height, width = pixels.shape[:2]
    boxes = found.xyxy / 320 * [width, height, width, height]
    expected = cases.detections(boxes, found.confidence, found.class_id)
    cases.write_case(folder, pixels, "rf-detr", expected, ["--multi-label"])


if __name__ == "__main__":
    cases.main(
        {
            "yolos": yolos,
            "rt-detr": partial(real_time, make=rt_detr),
            "d-fine": partial(real_time, make=d_fine),
            "deformable-detr": partial(
                with_reference_points,
                configure=hf.DeformableDetrConfig,
                make=hf.DeformableDetrForObjectDetection,
                processor=hf.DeformableDetrImageProcessor,
            ),
            "conditional-detr": partial(
                with_reference_points,
                configure=hf.ConditionalDetrConfig,
                make=hf.ConditionalDetrForObjectDetection,
                processor=hf.ConditionalDetrImageProcessor,
            ),
            "rf-detr": rf_detr,
        }
    )
