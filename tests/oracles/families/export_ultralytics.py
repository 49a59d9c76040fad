"""Ultralytics' models with seeded weights. The oracle is its own predictor. Needs ultralytics."""

from functools import partial
from pathlib import Path
from typing import Any

import cases
import torch
from seeding import calibrate
from torch import nn
from ultralytics import RTDETR, YOLO

SIDE = 160
YOLO_SIZE = (160, 224)  # Height and width, which differ so that they cannot be mixed up.
# The mean and spread of each branch's outputs: boxes, classes, and masks, keypoints or angles.
BRANCHES = {"cv2": (3.0, 1.0), "cv3": (-5.0, 1.5), "cv4": (0.0, 1.0), "cv4_kpts": (0.0, 1.0)}


def detections_in(result: Any) -> list[cases.Detection]:
    boxes = result.boxes if result.obb is None else result.obb
    found = cases.detections(boxes.xyxy, boxes.conf, boxes.cls)
    for i, detection in enumerate(found):
        if result.obb is not None:
            detection["rotated"] = result.obb.xywhr[i].tolist()
        if result.keypoints is not None:
            detection["keypoints"] = result.keypoints.data[i].tolist()
        if result.masks is not None:
            detection["mask"] = cases.run_lengths(result.masks.data[i].numpy())
    return found


def rt_detr(folder: Path) -> None:
    detector = RTDETR("rtdetr-l.yaml")
    model = detector.model
    model.pt_path = str(folder / "model.pt")  # The export is written beside this.
    example = torch.from_numpy(cases.planar(cases.picture(SIDE, SIDE))) / 255
    heads = dict.fromkeys(model.model[-1].dec_score_head, (-5.0, 1.5))
    calibrate(model, lambda: model(example), heads)
    detector.export(format="onnx", imgsz=SIDE, simplify=False)
    pixels = cases.picture()
    result = detector.predict(pixels[..., ::-1].copy(), imgsz=SIDE, conf=0.05)[0]
    cases.write_case(folder, pixels, "rt-detr", detections_in(result), ["--multi-label"])


def last_layers(head: nn.Module) -> dict[nn.Module, tuple[float, float]]:
    layers = {}
    for name, levels in head.named_children():
        if spread := BRANCHES.get(name.removeprefix("one2one_")):
            for level in levels.children():
                layers[[*level.modules()][-1]] = spread
    return layers


def yolo(folder: Path, design: str, family: str, **arguments: Any) -> None:
    detector = YOLO(f"{design}.yaml")
    model = detector.model
    model.pt_path = str(folder / "model.pt")
    example = torch.from_numpy(cases.planar(cases.picture(*YOLO_SIZE[::-1]))) / 255
    head = model.model[-1]
    calibrate(model, lambda: model(example), last_layers(head), keep=[head.dfl])
    exported = detector.export(format="onnx", imgsz=YOLO_SIZE, conf=0.1, **arguments)
    # Both sides shrink by exactly 2/3, and the padding is whole cells of the masks' prototypes.
    # Otherwise Ultralytics inverts a factor that rounding has changed, and resizes masks twice.
    pixels = cases.picture(336, 192)
    predictor = YOLO(exported, task=detector.task)
    picture = pixels[..., ::-1].copy()
    result = predictor.predict(picture, imgsz=YOLO_SIZE, conf=0.1, rect=False, retina_masks=True)[0]
    cases.write_case(folder, pixels, family, detections_in(result))


def yolo_cases() -> dict[str, Any]:
    makers = {}

    def add(design: str, family: str, suffix: str = "", **arguments: Any) -> None:
        makers[design + suffix] = partial(yolo, design=design, family=family, **arguments)

    for design in ("yolov5n", "yolov6n", "yolov8n", "yolov9t", "yolo11n", "yolo12n"):
        add(design, "yolov8")
    add("yolov10n", "yolov10", nms=False)
    add("yolo11n", "yolov8", "-dynamic", dynamic=True, simplify=False)
    add("yolo11n", "yolov8", "-agnostic", nms=True, agnostic_nms=True, iou=0.4)
    for task in ("", "-seg", "-pose", "-obb"):
        if task:
            add(f"yolo11n{task}", "yolov8")
        add(f"yolov8n{task}", "yolov8", "-nms", nms=True)
        add(f"yolo26n{task}", "yolo26", "-end-to-end", nms=False)
        add(f"yolo26n{task}", "yolov8")
    return makers


if __name__ == "__main__":
    cases.main({"ultralytics-rt-detr": rt_detr, **yolo_cases()})
