"""Ultralytics' models, narrow and with seeded weights. The oracle is its own predictor, which is
given the exported file and the picture, and nothing else. Needs ultralytics, onnxslim and
onnxruntime.
"""

from functools import partial
from pathlib import Path
from typing import Any

import cases
import torch
import yaml
from seeding import aim, calibrate
from torch import nn
from ultralytics import RTDETR, YOLO
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils.ops import scale_masks

CLASSES = 5
THRESHOLD = 0.25
SIZE = (160, 224)  # Height and width, which differ so that they cannot be mixed up.
# The mean and spread of each branch's outputs: boxes, classes, and masks, keypoints or angles.
BRANCHES = {"cv2": (3.0, 1.0), "cv3": (-5.0, 1.5), "cv4": (0.0, 1.0), "cv4_kpts": (0.0, 1.0)}


def detections_in(result: Any) -> list[cases.Detection]:
    if result.probs is not None:
        height, width = result.orig_shape
        whole = [[0, 0, width, height]] * 5
        return cases.detections(whole, result.probs.top5conf, result.probs.top5)
    boxes = result.boxes if result.obb is None else result.obb
    found = cases.detections(boxes.xyxy, boxes.conf, boxes.cls)
    for i, detection in enumerate(found):
        if result.obb is not None:
            detection["rotated"] = cases.rounded(result.obb.xywhr[i])
        if result.keypoints is not None:
            detection["keypoints"] = cases.rounded(result.keypoints.data[i])
        if result.masks is not None:  # They come at the network's size, with its padding.
            mask = scale_masks(result.masks.data[None, i : i + 1].float(), result.orig_shape)
            detection["mask"] = cases.run_lengths(mask[0, 0].numpy() > 0.5)
    return found


def narrow(folder: Path, kind: Any, design: str) -> Any:
    settings = yaml_model_load(f"{design}.yaml")
    settings["nc"] = 20 if "cls" in design else 80 if "world" in design else CLASSES
    width = 0.0625 if "v8" in design else 0.125 if "12" not in design else 0.25
    settings["scales"] = {"n": [0.1, width, 512 if "12" in design else 1024]}
    if kind is RTDETR:  # The decoder's width, queries, points, heads, layers and hidden width.
        settings["head"][-1][3] += [32, 60, 4, 4, 2, 64]
    if "pose" in design:
        settings["kpt_shape"] = [4, 2] if "v8" in design else [5, 3]
    path = folder / "narrow.yaml"
    path.write_text(yaml.safe_dump(settings))
    torch.manual_seed(0)
    detector = kind(str(path))
    path.unlink()
    detector.model.pt_path = str(folder / "model.pt")  # The export is written beside this.
    return detector


def last_layers(head: nn.Module, branch: str) -> list[nn.Module]:
    named = [levels for name, levels in head.named_children() if name.endswith(branch)]
    return [[*level.modules()][-1] for levels in named for level in levels.children()]


def seed(
    model: Any, example: torch.Tensor, threshold: float, end_to_end: bool, mask_bias: float
) -> None:
    head = model.model[-1]
    if hasattr(head, "linear"):
        calibrate(model, lambda: model(example), {head.linear: (0.0, 2.0)})
        return
    if hasattr(head, "dec_score_head"):
        classes = list(head.dec_score_head)
        heads = dict.fromkeys(classes, (-3.0, 1.5))
    else:
        classes = last_layers(head, "cv3")
        heads = {last: BRANCHES[name] for name in BRANCHES for last in last_layers(head, name)}
        if head.reg_max == 1:  # These are distances, not bins, and must stay above zero.
            heads |= dict.fromkeys(last_layers(head, "cv2"), (3.0, 0.15))
        if hasattr(head, "proto"):
            heads |= dict.fromkeys(last_layers(head, "cv4"), (mask_bias, 1.0))
    fixed, masks = (getattr(head, name, nn.Identity()) for name in ("dfl", "proto"))
    calibrate(model, lambda: model(example), heads, keep=[fixed], smooth=[masks])

    logits: list[torch.Tensor] = []
    used = classes
    if hasattr(head, "one2one_cv3"):
        used = [level[-1] for level in (head.one2one_cv3 if end_to_end else head.cv3)]
    hooks = [layer.register_forward_hook(lambda *call: logits.append(call[2])) for layer in used]

    def count() -> int:
        logits.clear()
        model(example)
        return sum(int((level.sigmoid() > threshold).sum()) for level in logits)

    aim(classes, count, wanted=30)
    for hook in hooks:
        hook.remove()


def export(
    folder: Path,
    design: str,
    family: str,
    size: Any = SIZE,
    tall: bool = False,
    mask_bias: float = 2.0,
    **arguments: Any,
) -> None:
    """`mask_bias` makes masks fuller, as slivers change too much when they are resized."""
    kind = RTDETR if "rtdetr" in design else YOLO
    detector = narrow(folder, kind, design)
    pixels = cases.picture(187, 301) if tall else cases.picture()
    bgr = pixels[..., ::-1].copy()
    threshold = arguments.get("conf", THRESHOLD)
    detector.predict(bgr, imgsz=size, verbose=False)
    example = detector.predictor.preprocess([bgr]).clone()
    detector = narrow(folder, kind, design)  # A predictor fuses the layers of its model.
    seed(detector.model, example, threshold, arguments.get("nms") is False, mask_bias)
    exported = detector.export(format="onnx", imgsz=size, **arguments)
    result = kind(exported)(bgr)[0]
    threshold = 0 if family == "classifier" else threshold
    cases.write_case(folder, pixels, family, detections_in(result), threshold)


def makers() -> dict[str, Any]:
    made = {}

    def add(design: str, family: str, suffix: str = "", **arguments: Any) -> None:
        made[design + suffix] = partial(export, design=design, family=family, **arguments)

    for task in ("", "-seg", "-pose", "-obb"):
        add(f"yolov8n{task}", "yolov8", "-nms", nms=True)
        add(f"yolo26n{task}", "yolo26", "-end-to-end", nms=False, mask_bias=0.3)
        add(f"yolo11n{task}", "yolov8")
    add("yolo11n", "yolov8", "-dynamic", size=640, dynamic=True)
    add("yolov8n-seg", "yolov8", "-dynamic", size=640, tall=True, dynamic=True, simplify=False)
    add("yolov8n", "yolov8", "-dynamic-nms", size=640, dynamic=True, nms=True)
    add("yolov8n", "yolov8", "-agnostic", nms=True, agnostic_nms=True, iou=0.4, conf=0.4)
    add("yolov8n-seg", "yolov8", "-empty-masks", mask_bias=0.0)  # Ultralytics drops those.
    add("yolov10n", "yolov10", nms=False)
    add("yolov8n-rtdetr", "rt-detr", size=160)
    add("yolo11n-cls", "classifier", size=96)
    for design in ("yolov5n", "yolov6n", "yolov8n", "yolov8n-pose", "yolo12n", "yolo26n"):
        add(design, "yolov8")
    add("yolov9t", "yolov8", tall=True)
    for task in ("-seg", "-pose", "-obb"):
        add(f"yolo26n{task}", "yolov8", mask_bias=0.8)
    return made


if __name__ == "__main__":
    cases.main(makers())
