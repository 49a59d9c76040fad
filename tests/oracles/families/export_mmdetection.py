"""RTMDet and RetinaNet with seeded weights, exported by MMDeploy.

The oracle is MMDetection's own inference. Needs mmcv 2.1, mmdet and mmdeploy.
"""

from functools import partial
from pathlib import Path

import cases
import mmdet
import torch
from mmdeploy.apis import torch2onnx
from mmdet.apis import inference_detector, init_detector
from mmengine import Config
from seeding import calibrate

SIDE = 160
DEPLOYMENT = {
    "onnx_config": {
        "type": "onnx",
        "opset_version": 11,
        "keep_initializers_as_inputs": False,
        "input_names": ["input"],
        "output_names": ["dets", "labels"],
        "input_shape": None,
        "optimize": False,
    },
    "backend_config": {"type": "onnxruntime"},
    "codebase_config": {
        "type": "mmdet",
        "task": "ObjectDetection",
        "post_processing": {
            "score_threshold": 0.05,
            "iou_threshold": 0.5,
            "max_output_boxes_per_class": 200,
            "pre_top_k": 5000,
            "keep_top_k": 100,
            "background_label_id": -1,
        },
    },
}


def configuration(name: str) -> Config:
    config = Config.fromfile(Path(mmdet.__file__).parent / ".mim" / "configs" / name)
    config.model.backbone.init_cfg = None
    for step in config.test_dataloader.dataset.pipeline:
        for key in {"scale", "size"} & set(step):
            step[key] = (SIDE, SIDE)
    config.test_pipeline = config.test_dataloader.dataset.pipeline
    return config


def export(folder: Path, family: str, name: str, deployed: bool = True) -> None:
    config = configuration(name)
    model = init_detector(config, device="cpu", palette="random")
    pixels = cases.picture()
    bgr = pixels[..., ::-1].copy()
    head = model.bbox_head
    if family == "rtmdet":
        heads = dict.fromkeys(head.rtm_cls, (-6.0, 1.5)) | dict.fromkeys(head.rtm_reg, (2.0, 0.4))
    else:
        heads = {head.retina_cls: (-6.0, 1.2), head.retina_reg: (0.0, 0.3)}
    calibrate(model, lambda: inference_detector(model, bgr), heads)
    if deployed:
        checkpoint = folder / "seeded.pth"
        torch.save({"state_dict": model.state_dict()}, checkpoint)
        torch2onnx(
            bgr, str(folder), "model.onnx", Config(DEPLOYMENT), config, str(checkpoint), "cpu"
        )
        checkpoint.unlink()
    else:
        torch.onnx.export(model, (torch.zeros(1, 3, SIDE, SIDE),), str(folder / "model.onnx"))
    found = inference_detector(model, bgr).pred_instances
    expected = cases.detections(found.bboxes, found.scores, found.labels)
    cases.write_case(folder, pixels, family, expected, ["--multi-label"])


if __name__ == "__main__":
    rtmdet = partial(export, family="rtmdet", name="rtmdet/rtmdet_tiny_8xb32-300e_coco.py")
    cases.main(
        {
            "rtmdet": rtmdet,
            "rtmdet-raw": partial(rtmdet, deployed=False),
            "mmdetection-retinanet": partial(
                export, family="mmdetection", name="retinanet/retinanet_r18_fpn_1x_coco.py"
            ),
        }
    )
