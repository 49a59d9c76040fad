"""The first YOLOv5, with anchors, narrow and with seeded weights.

The oracle is the steps of its detect.py on the exported file. Needs yolov5 and onnxruntime.
"""

from functools import partial
from pathlib import Path

import cases
import torch
import yaml
import yolov5
from seeding import calibrate
from yolov5.export import run as export_file
from yolov5.models.common import DetectMultiBackend
from yolov5.models.yolo import DetectionModel, SegmentationModel
from yolov5.utils.augmentations import letterbox
from yolov5.utils.general import non_max_suppression, scale_boxes
from yolov5.utils.segment.general import process_mask, scale_image

CLASSES = 5
SIDE = 224
THRESHOLD = 0.25


def export(folder: Path, design: str) -> None:
    segments = "seg" in design
    coefficients = 32 if segments else 0
    settings = yaml.safe_load((Path(yolov5.__file__).parent / "models" / design).read_text())
    settings |= {"nc": CLASSES, "depth_multiple": 0.1, "width_multiple": 0.0625}
    torch.manual_seed(0)
    model = (SegmentationModel if segments else DetectionModel)(settings)
    pixels = cases.picture()
    image = torch.from_numpy(cases.planar(letterbox(pixels, SIDE, auto=False)[0])) / 255
    levels = model.model[-1].m
    masks = [model.model[-1].proto] if segments else []
    calibrate(model, lambda: model(image), dict.fromkeys(levels, (0.0, 1.2)), smooth=masks)
    for level in levels:  # Boxes of two or three times their anchors' size, and none a sliver.
        level.weight.view(3, -1, level.in_channels)[:, 2:4] *= 0.125
        level.bias.view(3, -1)[:, 2:4] = 2
    if segments:
        # YOLOv5 cuts a mask to its box on the prototypes' coarse grid, and Besra on the picture's.
        # The difference would be much of a small box, so the finest level gives none.
        levels[0].bias.view(3, -1)[:, 4] -= 20

    def shift(by: float) -> None:
        for level in levels:
            level.bias.view(3, -1)[:, 4] += by  # The objectness.

    shift(-3)
    cases.aim(shift, lambda: len(non_max_suppression(model(image)[0], nm=coefficients)[0]))
    torch.save({"model": model}, folder / "model.pt")
    export_file(weights=folder / "model.pt", imgsz=[SIDE], include=["onnx"])
    (folder / "model.pt").unlink()

    outputs = DetectMultiBackend(str(folder / "model.onnx"))(image)
    rows = non_max_suppression(outputs, nm=coefficients)[0]
    boxes = scale_boxes(image.shape[2:], rows[:, :4].clone(), pixels.shape)
    found = cases.detections(boxes, rows[:, 4], rows[:, 5])
    if segments:
        masks = process_mask(outputs[1][0], rows[:, 6:], rows[:, :4], (SIDE, SIDE), upsample=True)
        for one, mask in zip(found, masks.numpy(), strict=True):
            scaled = scale_image((SIDE, SIDE), mask, pixels.shape)[..., 0]
            one["mask"] = cases.run_lengths(scaled > 0.5)
    cases.write_case(folder, pixels, "yolov5", found, THRESHOLD)


if __name__ == "__main__":
    cases.main(
        {
            "yolov5-anchors": partial(export, design="yolov5n.yaml"),
            "yolov5-anchors-seg": partial(export, design="segment/yolov5n-seg.yaml"),
        }
    )
