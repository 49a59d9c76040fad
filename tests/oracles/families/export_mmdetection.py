"""MMDetection's detectors, narrow and with seeded weights, exported by MMDeploy for ONNX Runtime.

The oracle is MMDeploy's own inference, and for a plain export MMDetection's. Needs mmcv 2.1
(conda-forge has it built), mmdet, mmdeploy and onnxruntime.
"""

from functools import partial
from pathlib import Path
from typing import Any

import cases
import mmdet
import torch
from mmdeploy.apis import inference_model, torch2onnx
from mmdet.apis import inference_detector, init_detector
from mmengine import Config
from seeding import aim, calibrate

CLASSES = 5
WIDTH = 16
SIDE = 320


def deployment(masks: bool, dynamic: bool) -> Config:
    """The settings of MMDeploy's own files for ONNX Runtime, which its package leaves out."""
    outputs = ["dets", "labels", *(["masks"] if masks else [])]
    axes = {name: {0: "batch", 1: "num_dets"} for name in outputs}
    axes["input"] = {0: "batch", 2: "height", 3: "width"}
    export = {"type": "onnx", "opset_version": 11, "keep_initializers_as_inputs": False}
    export |= {"input_names": ["input"], "output_names": outputs, "input_shape": None}
    limits = {"max_output_boxes_per_class": 200, "pre_top_k": 5000, "keep_top_k": 100}
    steps = {"score_threshold": 0.05, "iou_threshold": 0.5, "background_label_id": -1, **limits}
    return Config(
        {
            "onnx_config": export | {"optimize": False, "dynamic_axes": axes if dynamic else None},
            "backend_config": {"type": "onnxruntime"},
            "codebase_config": {
                "type": "mmdet",
                "task": "ObjectDetection",
                "model_type": "end2end",
                "post_processing": steps | ({"export_postprocess_mask": False} if masks else {}),
            },
        }
    )


def narrow(part: Any) -> None:
    """Gives each layer of the necks and heads few channels, and each head few classes."""
    if isinstance(part, dict):
        for key, value in part.items():
            if key.endswith("_channels") and isinstance(value, int):
                part[key] = WIDTH
            elif key == "num_classes":
                part[key] = CLASSES
        part = list(part.values())
    if isinstance(part, list):
        for child in part:
            narrow(child)


def configuration(name: str, dynamic: bool) -> Config:
    config = Config.fromfile(Path(mmdet.__file__).parent / ".mim" / "configs" / name)
    model = config.model
    narrow(model)
    model.backbone.init_cfg = None
    if model.backbone.type == "ResNet":
        model.backbone.update(depth=18, base_channels=8, stem_channels=8)
        model.neck.in_channels = [8, 16, 32, 64]
    else:
        model.backbone.widen_factor = 0.125
        model.neck.in_channels = [32, 64, 128]
    if "rpn" in model.test_cfg:
        model.test_cfg.rpn.update(nms_pre=60, max_per_img=100)
    if not dynamic:  # A dynamic export keeps the size that the published models run at.
        for step in config.test_dataloader.dataset.pipeline:
            for key in {"scale", "size"} & set(step):
                step[key] = (SIDE, SIDE)
    config.test_pipeline = config.test_dataloader.dataset.pipeline
    return config


def seed(model: Any, bgr: cases.Array, threshold: float) -> None:
    background = None
    if hasattr(model, "roi_head"):
        stages = [part for part in model.roi_head.modules() if hasattr(part, "fc_cls")]
        classes, background = [stage.fc_cls for stage in stages], CLASSES
        heads = dict.fromkeys(classes, (0.0, 2.0)) | {model.rpn_head.rpn_reg: (0.0, 0.3)}
        if model.roi_head.with_mask:
            heads[model.roi_head.mask_head.conv_logits] = (1.0, 2.0)
            # A box that is clipped to a line gets a stripe across the whole picture as its mask.
            heads[model.rpn_head.rpn_reg] = (0.0, 0.1)
    elif hasattr(head := model.bbox_head, "rtm_cls"):
        classes = list(head.rtm_cls)
        heads = dict.fromkeys(classes, (-12.0, 3.0)) | dict.fromkeys(head.rtm_reg, (1.2, 0.3))
    else:
        classes = [head.retina_cls]
        heads = {head.retina_cls: (-7.0, 1.5), head.retina_reg: (0.0, 0.3)}
    calibrate(model, lambda: inference_detector(model, bgr), heads)

    def count() -> int:
        return int((inference_detector(model, bgr).pred_instances.scores > threshold).sum())

    aim(classes, count, background=background)


def export(
    folder: Path, family: str, name: str, deployed: bool = True, dynamic: bool = False
) -> None:
    config = configuration(name, dynamic)
    torch.manual_seed(0)
    model = init_detector(config, device="cpu", palette="random")
    pixels = cases.picture()
    bgr = pixels[..., ::-1].copy()
    # A plain export holds no threshold, so it gets that of MMDetection's inferencer.
    threshold = config.model.test_cfg.get("rcnn", config.model.test_cfg).score_thr
    threshold = threshold if deployed else 0.3
    seed(model, bgr, threshold)
    path = str(folder / "model.onnx")
    if deployed:
        settings = deployment("mask" in name, dynamic)
        checkpoint = folder / "seeded.pth"
        torch.save({"state_dict": model.state_dict()}, checkpoint)
        torch2onnx(bgr, str(folder), "model.onnx", settings, config, str(checkpoint), "cpu")
        checkpoint.unlink()
        found = inference_model(config, settings, [path], bgr, "cpu")[0].pred_instances
    else:
        torch.onnx.export(model, (torch.zeros(1, 3, SIDE, SIDE),), path)
        found = inference_detector(model, bgr).pred_instances
    found = found[found.scores > threshold]  # MMDeploy adds a row of zeros.
    expected = cases.detections(found.bboxes, found.scores, found.labels)
    for one, mask in zip(expected, found.get("masks", []), strict=False):
        one["mask"] = cases.run_lengths(mask.numpy())
    cases.write_case(folder, pixels, family, expected, threshold)


if __name__ == "__main__":
    rtmdet = partial(export, family="rtmdet", name="rtmdet/rtmdet_tiny_8xb32-300e_coco.py")
    with_resnet = partial(export, family="mmdetection")
    faster = partial(with_resnet, name="faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    mask = partial(with_resnet, name="mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py")
    cases.main(
        {
            "mmdeploy-faster-r-cnn": faster,
            "mmdeploy-mask-r-cnn": mask,
            "mmdeploy-cascade-r-cnn": partial(
                with_resnet, name="cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py"
            ),
            "mmdeploy-rtmdet": rtmdet,
            "mmdeploy-retinanet": partial(
                with_resnet, name="retinanet/retinanet_r18_fpn_1x_coco.py"
            ),
            "mmdeploy-mask-r-cnn-dynamic": partial(mask, dynamic=True),
            "mmdetection-rtmdet-raw": partial(rtmdet, deployed=False),
        }
    )
