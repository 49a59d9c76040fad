"""YOLOX, narrow and with seeded weights, exported as its export_onnx.py does.

The oracle is the steps of its demo.py. Needs yolox, torch 2.4 or older, and onnx.
"""

from functools import partial
from pathlib import Path
from typing import Any

import cases
import torch
from seeding import aim, calibrate
from torch import nn
from yolox.data.data_augment import ValTransform
from yolox.exp import Exp
from yolox.models.network_blocks import SiLU
from yolox.utils import postprocess, replace_module

SIDE = 224
THRESHOLD = 0.25  # With the IoU below, that of the command in YOLOX's README.
IOU = 0.45


def export(folder: Path, decoded: bool) -> None:
    settings = Exp()
    settings.num_classes, settings.depth, settings.width = 5, 0.1, 0.125
    torch.manual_seed(0)
    model = settings.get_model()
    pixels = cases.picture()
    image = torch.from_numpy(ValTransform()(pixels[..., ::-1].copy(), None, (SIDE, SIDE))[0])[None]
    head = model.head
    heads = dict.fromkeys(head.obj_preds, (-4.0, 2.0)) | dict.fromkeys(head.reg_preds, (1.0, 0.3))
    calibrate(model, lambda: model(image), heads | dict.fromkeys(head.cls_preds, (0.0, 1.5)))

    def predict() -> Any:
        rows = postprocess(model(image), 5, THRESHOLD, IOU, class_agnostic=True)[0]
        return torch.zeros(0, 7) if rows is None else rows

    aim(list(head.obj_preds), lambda: len(predict()))
    rows = predict()
    ratio = SIDE / max(pixels.shape)
    found = cases.detections(rows[:, :4] / ratio, rows[:, 4] * rows[:, 5], rows[:, 6])
    cases.write_case(folder, pixels, "yolox", found, THRESHOLD)
    model = replace_module(model, nn.SiLU, SiLU)
    head.decode_in_inference = decoded
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["output"]}
    torch.onnx.export(model, (image,), str(folder / "model.onnx"), opset_version=11, **names)


if __name__ == "__main__":
    cases.main(
        {"yolox": partial(export, decoded=False), "yolox-decoded": partial(export, decoded=True)}
    )
