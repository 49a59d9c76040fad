"""torchvision's detectors with seeded weights, and a classifier. The oracle is the model itself.

Needs torch, torchvision, timm, onnx and opencv-python-headless.
"""

from functools import partial
from pathlib import Path
from typing import Any

import cases
import timm
import torch
from PIL import Image
from seeding import calibrate
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

CLASSES = 7


def pyramid() -> Any:
    return resnet_fpn_backbone(
        backbone_name="resnet18",
        weights=None,
        returned_layers=[2, 3, 4],
        extra_blocks=LastLevelP6P7(256, 256),
    )


def export_whole(folder: Path, model: Any, heads: Any, batched: bool, dynamic: bool) -> None:
    pixels = cases.picture()
    image = torch.from_numpy(cases.planar(pixels)) / 255
    calibrate(model, lambda: model(image), heads)
    axes = {"images": {2: "height", 3: "width"}} if dynamic else None
    example = image if batched else [image[0]]
    path = str(folder / "model.onnx")
    torch.onnx.export(model, (example,), path, input_names=["images"], dynamic_axes=axes)
    found = model(image)[0]
    expected = cases.detections(found["boxes"], found["scores"], found["labels"])
    for one, mask in zip(expected, found.get("masks", []), strict=False):
        one["mask"] = cases.run_lengths(mask[0].numpy() > 0.5)
    for one, points in zip(expected, found.get("keypoints", []), strict=False):
        one["keypoints"] = points.tolist()
    flags = ["--multi-label", *(["--backend", "auto"] if hasattr(model, "roi_heads") else [])]
    cases.write_case(folder, pixels, "torchvision", expected, flags)


def retinanet(folder: Path, dynamic: bool = False) -> None:
    model = detection.RetinaNet(pyramid(), CLASSES, min_size=128, max_size=256)
    heads = {
        model.head.classification_head.cls_logits: (-5.0, 1.3),
        model.head.regression_head.bbox_reg: (0.0, 0.3),
    }
    export_whole(folder, model, heads, batched=dynamic, dynamic=dynamic)


def fcos(folder: Path) -> None:
    model = detection.FCOS(pyramid(), CLASSES, min_size=128, max_size=256)
    heads = {
        model.head.classification_head.cls_logits: (-4.0, 1.5),
        model.head.regression_head.bbox_reg: (2.0, 0.5),
    }
    export_whole(folder, model, heads, batched=True, dynamic=False)


def ssd(folder: Path) -> None:
    model = detection.ssd300_vgg16(weights_backbone=None, num_classes=CLASSES)
    heads = dict.fromkeys(model.head.classification_head.module_list, (0.0, 1.0))
    export_whole(folder, model, heads, batched=True, dynamic=False)


def ssdlite(folder: Path) -> None:
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES)
    heads = {level[-1]: (0.0, 1.0) for level in model.head.classification_head.module_list}
    export_whole(folder, model, heads, batched=False, dynamic=False)


def r_cnn(folder: Path, kind: Any) -> None:
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 20}
    model = kind(backbone, CLASSES, min_size=128, max_size=256, **limits)
    heads = {
        model.rpn.head.cls_logits: (0.0, 1.0),
        model.rpn.head.bbox_pred: (0.0, 0.3),
    }
    export_whole(folder, model, heads, batched=False, dynamic=False)


def classifier(folder: Path) -> None:
    """With trained weights from the Hugging Face hub, and torchvision's recipe for the picture."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    pixels = cases.picture()
    image = models.ResNet18_Weights.DEFAULT.transforms()(Image.fromarray(pixels))[None]
    torch.onnx.export(model, (image,), str(folder / "model.onnx"))
    scores, classes = model(image)[0].softmax(0).topk(5)
    whole = [[0, 0, pixels.shape[1], pixels.shape[0]]] * 5
    cases.write_case(folder, pixels, "classifier", cases.detections(whole, scores, classes))


if __name__ == "__main__":
    cases.main(
        {
            "torchvision-retinanet": retinanet,
            "torchvision-retinanet-dynamic": partial(retinanet, dynamic=True),
            "torchvision-fcos": fcos,
            "torchvision-ssd": ssd,
            "torchvision-ssdlite": ssdlite,
            "torchvision-faster-r-cnn": partial(r_cnn, kind=detection.FasterRCNN),
            "torchvision-mask-r-cnn": partial(r_cnn, kind=detection.MaskRCNN),
            "torchvision-keypoint-r-cnn": partial(r_cnn, kind=detection.KeypointRCNN),
            "classifier": classifier,
        }
    )
