"""RF-DETR, shallow and with seeded weights. The oracle is its predict(). Needs rfdetr and onnx."""

from functools import partial
from pathlib import Path
from typing import Any

import cases
import rfdetr
import torch
from PIL import Image
from seeding import aim, calibrate

THRESHOLD = 0.5
SMALL = {"num_classes": 5, "num_queries": 40, "num_select": 40, "dec_layers": 1, "group_detr": 1}


def export(folder: Path, kind: Any, side: int) -> None:
    torch.manual_seed(0)
    detector = kind(
        pretrain_weights=None, resolution=side, out_feature_indexes=[1, 2], device="cpu", **SMALL
    )
    model = detector.model.model
    del model.backbone[0].encoder.encoder.encoder.layer[2:]
    pixels = cases.picture()
    photo = Image.fromarray(pixels)
    example = torch.from_numpy(cases.planar(cases.picture(side, side))) / 64 - 2
    boxes = [
        steps.layers[-1] for steps in (model.bbox_embed, *model.transformer.enc_out_bbox_embed)
    ]
    heads = {model.class_embed: (-3.0, 2.0)} | dict.fromkeys(boxes, (0.3, 0.15))
    calibrate(model, lambda: model(example), heads)
    # Each query has an embedding of its own and takes the proposal of its rank. With random ones,
    # two proposals that change places over half a grey level would give quite other boxes.
    model.query_feat.weight.copy_(model.query_feat.weight[:1].clone())
    model.refpoint_embed.weight.zero_()
    aim([model.class_embed], lambda: len(detector.predict(photo)), wanted=15)
    found = detector.predict(photo)
    expected = cases.detections(found.xyxy, found.confidence, found.class_id)
    if found.mask is not None:
        for detection, mask in zip(expected, found.mask, strict=True):
            detection["mask"] = cases.run_lengths(mask)
    cases.write_case(folder, pixels, "rf-detr", expected, THRESHOLD)
    Path(detector.export(output_dir=str(folder), verbose=False)).rename(folder / "model.onnx")


if __name__ == "__main__":
    cases.main(
        {
            "rf-detr": partial(export, kind=rfdetr.RFDETRNano, side=160),
            "rf-detr-seg": partial(export, kind=rfdetr.RFDETRSegNano, side=120),
        }
    )
