"""torchvision's detectors, tiny and with seeded weights. The oracle is the model itself.

Needs torch, torchvision, onnx and onnxscript.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cases
import torch
from PIL import Image
from seeding import aim, calibrate
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection import (
    anchor_utils,
    backbone_utils,
    faster_rcnn,
    keypoint_rcnn,
    mask_rcnn,
    ssdlite,
)
from torchvision.ops import Conv2dNormActivation
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

CLASSES = 5
WIDTH = 32
# The model works its size out in doubles and its export in floats. At 256 they differ by a pixel.
SIZE = {"min_size": 258, "max_size": 448}


def stages(count: int) -> nn.Sequential:
    """Each halves the picture."""
    widths = [3, 8] + [WIDTH // 2] * (count - 1)
    pairs = zip(widths, widths[1:], strict=False)
    return nn.Sequential(*(Conv2dNormActivation(a, b, stride=2) for a, b in pairs))


def pyramid(first: int, extra: Any = None) -> Any:
    levels = {str(stage): str(stage - first) for stage in range(first, 5)}
    return backbone_utils.BackboneWithFPN(
        stages(5), levels, [WIDTH // 2] * len(levels), WIDTH, extra
    )


def results(model: Any, image: Tensor) -> list[cases.Detection]:
    found = model(image)[0]
    expected = cases.detections(found["boxes"], found["scores"], found["labels"])
    for one, mask in zip(expected, found.get("masks", []), strict=False):
        one["mask"] = cases.run_lengths(mask[0].numpy() > 0.5)
    for one, points in zip(expected, found.get("keypoints", []), strict=False):
        one["keypoints"] = cases.rounded(points)
    return expected


def as_tensor(pixels: cases.Array) -> Tensor:
    return torch.from_numpy(cases.planar(pixels)) / 255


def export(
    folder: Path,
    make: Callable[[Tensor], Any],
    batched: bool = True,
    dynamic: bool = False,
) -> None:
    """The input is [1, 3, H, W] if `batched`, and otherwise a list of one [3, H, W]."""
    pixels = cases.picture()
    image = as_tensor(pixels)
    torch.manual_seed(0)
    model = make(image)
    threshold = getattr(model, "roi_heads", model).score_thresh
    cases.write_case(folder, pixels, "torchvision", results(model, image), threshold)
    example = as_tensor(cases.picture(240, 200)) if dynamic else image
    rows = 2 if batched else 1
    torch.onnx.export(
        model,
        (example if batched else [example[0]],),
        str(folder / "model.onnx"),
        input_names=["images"],
        dynamic_axes={"images": {rows: "height", rows + 1: "width"}} if dynamic else None,
        dynamo=False,  # The newer exporter fails on every one of these models.
    )


def one_stage(model: Any, image: Tensor, boxes: tuple[float, float]) -> Any:
    classes = model.head.classification_head.cls_logits
    heads = {classes: (-7.0, 1.5), model.head.regression_head.bbox_reg: boxes}
    calibrate(model, lambda: model(image), heads)
    aim([classes], lambda: len(model(image)[0]["scores"]))
    return model


def retinanet(image: Tensor) -> Any:
    backbone = pyramid(2, LastLevelP6P7(WIDTH, WIDTH))
    return one_stage(detection.RetinaNet(backbone, CLASSES, **SIZE), image, (0.0, 0.3))


def fcos(image: Tensor) -> Any:
    backbone = pyramid(2, LastLevelP6P7(WIDTH, WIDTH))
    return one_stage(detection.FCOS(backbone, CLASSES, **SIZE), image, (2.0, 0.5))


class Maps(nn.Module):
    """The last three stages' maps, as an SSD takes them."""

    def __init__(self) -> None:
        super().__init__()
        self.body = models._utils.IntermediateLayerGetter(stages(6), {k: k for k in "345"})

    def forward(self, image: Tensor) -> Any:
        return self.body(image)


def ssd(image: Tensor, lite: bool = False) -> Any:
    """With the settings of ssd300_vgg16 or ssdlite320_mobilenet_v3_large."""
    if lite:
        priors = anchor_utils.DefaultBoxGenerator([[2, 3]] * 3, min_ratio=0.2, max_ratio=0.95)
        head = ssdlite.SSDLiteHead([WIDTH // 2] * 3, [6] * 3, CLASSES, nn.BatchNorm2d)
        settings = {"score_thresh": 0.001, "nms_thresh": 0.55, "detections_per_img": 300}
        settings |= {"topk_candidates": 300, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        model = detection.ssd.SSD(Maps(), priors, (320, 320), CLASSES, head=head, **settings)
    else:
        priors = anchor_utils.DefaultBoxGenerator([[2], [2, 3], [2]], steps=[16, 32, 64])
        settings = {"image_mean": [0.48235, 0.45882, 0.40784], "image_std": [1 / 255] * 3}
        model = detection.ssd.SSD(Maps(), priors, (300, 300), CLASSES, **settings)
    classes = [[*level.modules()][-1] for level in model.head.classification_head.module_list]
    calibrate(model, lambda: model(image), dict.fromkeys(classes, (0.0, 2.5)))
    background = slice(0, None, CLASSES)
    aim(classes, lambda: len(model(image)[0]["scores"]), background=background)
    return model


def seed_r_cnn(model: Any, image: Tensor, compressible: bool = True) -> None:
    roi = model.roi_heads
    heads = {
        model.rpn.head.cls_logits: (0.0, 1.0),
        model.rpn.head.bbox_pred: (0.0, 0.3),
        roi.box_predictor.cls_score: (0.0, 2.0),
        roi.box_predictor.bbox_pred: (0.0, 1.0),
    }
    if roi.has_mask():
        heads[roi.mask_predictor.mask_fcn_logits] = (1.0, 2.0)
    calibrate(model, lambda: model(image), heads, compressible=compressible)


def aim_r_cnn(model: Any, run: Callable[[], Any], wanted: int) -> Tensor:
    """Returns the boxes. Only the last step runs again for each shift, as the rest may be large."""
    roi = model.roi_heads
    seen: dict[str, Any] = {}
    hooks = [
        roi.register_forward_pre_hook(lambda _, inputs: seen.update(rois=inputs[1:3])),
        roi.box_head.register_forward_hook(lambda *call: seen.update(features=call[2])),
    ]
    run()
    for hook in hooks:
        hook.remove()

    def boxes() -> Any:
        outputs = roi.box_predictor(seen["features"])
        return roi.postprocess_detections(*outputs, *seen["rois"])[0][0]

    aim([roi.box_predictor.cls_score], lambda: len(boxes()), wanted, background=0)
    return torch.as_tensor(boxes())


def r_cnn(image: Tensor, kind: Any) -> Any:
    classes = 2 if kind is detection.KeypointRCNN else CLASSES
    parts: dict[str, Any] = {
        "box_head": faster_rcnn.TwoMLPHead(WIDTH * 7 * 7, WIDTH),
        "box_predictor": faster_rcnn.FastRCNNPredictor(WIDTH, classes),
    }
    if kind is detection.MaskRCNN:
        parts["mask_head"] = mask_rcnn.MaskRCNNHeads(WIDTH, [8], 1)
        parts["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(8, 8, classes)
    if kind is detection.KeypointRCNN:
        parts["keypoint_head"] = keypoint_rcnn.KeypointRCNNHeads(WIDTH, [8])
        parts["keypoint_predictor"] = keypoint_rcnn.KeypointRCNNPredictor(8, 5)
    limits = {"rpn_pre_nms_top_n_test": 60, "rpn_post_nms_top_n_test": 100}
    model = kind(pyramid(1), **parts, **limits, **SIZE)
    seed_r_cnn(model, image)
    aim_r_cnn(model, lambda: model(image), wanted=20)
    return model


def classifier(folder: Path) -> None:
    """With the recipe for pictures that most of torchvision's weights have."""
    torch.manual_seed(0)
    model = models.MobileNetV2(num_classes=1000, width_mult=0.1)
    pixels = cases.picture()
    image = models.ResNet18_Weights.DEFAULT.transforms()(Image.fromarray(pixels))[None]
    calibrate(model, lambda: model(image), {model.classifier[1]: (0.0, 3.0)})
    model.classifier[1].bias.copy_(torch.randn(1000))  # Repeating weights would give ties.
    torch.onnx.export(model, (image,), str(folder / "model.onnx"), external_data=False)
    scores, classes = model(image)[0].softmax(0).topk(5)
    whole = [[0, 0, pixels.shape[1], pixels.shape[0]]] * 5
    cases.write_case(folder, pixels, "classifier", cases.detections(whole, scores, classes), 0)


if __name__ == "__main__":
    faster = partial(r_cnn, kind=detection.FasterRCNN)
    mask = partial(r_cnn, kind=detection.MaskRCNN)
    keypoint = partial(r_cnn, kind=detection.KeypointRCNN)
    makers = {
        "faster-r-cnn": partial(export, make=faster, batched=False),
        "mask-r-cnn": partial(export, make=mask, batched=False),
        "keypoint-r-cnn": partial(export, make=keypoint, batched=False),
        "faster-r-cnn-dynamic": partial(export, make=faster, dynamic=True),
        "mask-r-cnn-dynamic": partial(export, make=mask, batched=False, dynamic=True),
        "retinanet": partial(export, make=retinanet, batched=False),
        "retinanet-dynamic": partial(export, make=retinanet, dynamic=True),
        "fcos": partial(export, make=fcos),
        "ssd": partial(export, make=ssd),
        "ssdlite": partial(export, make=partial(ssd, lite=True), batched=False),
        "classifier": classifier,
    }
    cases.main({f"torchvision-{name}": maker for name, maker in makers.items()})
