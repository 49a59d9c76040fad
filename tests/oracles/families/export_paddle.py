"""PP-YOLOE and PicoDet with seeded weights, exported by PaddleDetection and Paddle2ONNX.

The oracle is PaddleDetection's own reader and inference. Needs paddlepaddle 2.6, paddledet and
paddle2onnx 1.2.
"""

import copy
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import cases
import cv2
import numpy as np
import paddle
import paddle2onnx
import yaml
from ppdet.core.workspace import global_config, load_config
from ppdet.data import transform
from ppdet.engine import Trainer

SIDE = 192
CLASSES = 5
IMAGENET = {"is_scale": True, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
UNIT_RANGE = {"mean": [0.0, 0.0, 0.0], "std": [1.0, 1.0, 1.0], "norm_type": "none"}
NMS = {"name": "MultiClassNMS", "nms_top_k": 1000, "keep_top_k": 100, "score_threshold": 0.025}
PRISTINE = {name: copy.copy(entry) for name, entry in global_config.items()}


def pp_yoloe(plus: bool) -> dict[str, Any]:
    return {
        "architecture": "YOLOv3",
        "depth_mult": 0.33,
        "width_mult": 0.125,
        "YOLOv3": {
            "backbone": "CSPResNet",
            "neck": "CustomCSPPAN",
            "yolo_head": "PPYOLOEHead",
            "post_process": None,
        },
        "CSPResNet": {"return_idx": [1, 2, 3], "use_large_stem": True, "use_alpha": plus},
        "CustomCSPPAN": {"out_channels": [768, 384, 192], "act": "swish", "spp": True},
        "PPYOLOEHead": {"nms": NMS | {"nms_threshold": 0.7}},
    }


def picodet() -> dict[str, Any]:
    features = {"feat_in": 64, "feat_out": 64, "num_convs": 2, "num_fpn_stride": 4}
    return {
        "architecture": "PicoDet",
        "PicoDet": {"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
        "LCNet": {"scale": 0.35, "feature_maps": [3, 4, 5]},
        "LCPAN": {"out_channels": 64, "num_features": 4, "spatial_scales": [1 / 8, 1 / 16, 1 / 32]},
        "PicoHeadV2": {
            "conv_feat": {"name": "PicoFeat", "share_cls_reg": True, "use_se": True} | features,
            "fpn_stride": [8, 16, 32, 64],
            "feat_in_chan": 64,
            "reg_max": 7,
            "cell_offset": 0.5,
            "loss_class": "VarifocalLoss",
            "nms": NMS | {"nms_threshold": 0.6},
        },
    }


def steps(normalize: dict[str, Any]) -> list[dict[str, Any]]:
    resize = {"target_size": [SIDE, SIDE], "keep_ratio": False, "interp": 2}
    return [{"Decode": {}}, {"Resize": resize}, {"NormalizeImage": normalize}, {"Permute": {}}]


def make_trainer(work: Path, settings: dict[str, Any]) -> Any:
    # Settings are global, and would otherwise carry over from the last case.
    global_config.clear()
    global_config.update({name: copy.copy(entry) for name, entry in PRISTINE.items()})
    text = yaml.safe_dump(settings) + "TestDataset: !ImageFolder {}\n"
    (work / "model.yml").write_text(text)
    return Trainer(load_config(str(work / "model.yml")), mode="test")


def calibrate(model: Any, batch: dict[str, Any], threshold: float) -> None:
    """As seeding.calibrate, with the class layers told by their width."""

    def rescale(layer: Any, inputs: Any, output: Any) -> Any:
        is_class_layer = output.shape[1] == CLASSES and layer.bias is not None
        layer.weight.set_value(
            cases.pattern(int(layer.weight.size), random).reshape(layer.weight.shape)
        )
        if layer.bias is not None:
            layer.bias.set_value(paddle.zeros_like(layer.bias))
        output = layer.forward(*inputs)
        centre = output.mean([0, 2, 3], keepdim=True) * float(is_class_layer)
        # By the largest value, as a few cells of these networks far outweigh the rest.
        gain = (5.0 if is_class_layer else 2.0) / (output - centre).abs().max()
        layer.weight.set_value(layer.weight * gain)
        if is_class_layer:
            layer.bias.set_value(-5 - gain * centre.flatten())
            classes.append(layer)
        return layer.forward(*inputs)

    random, classes = np.random.RandomState(0), []
    layers = [m for m in model.sublayers() if isinstance(m, paddle.nn.Conv2D)]
    hooks = [m.register_forward_post_hook(rescale) for m in layers if not m.weight.stop_gradient]
    model.eval()
    with paddle.no_grad():
        model(batch)
    for hook in hooks:
        hook.remove()

    def shift(by: float) -> None:
        for layer in classes:
            layer.bias.set_value(layer.bias + by)

    cases.aim(shift, lambda: int((model(batch)["bbox"].numpy()[:, 1] > threshold).sum()))


def read(path: Path, normalize: dict[str, Any]) -> dict[str, Any]:
    sample: dict[str, Any] = {"im_file": str(path)}
    for step in steps(normalize):
        for name, arguments in step.items():
            sample = getattr(transform, name)(**arguments)(sample)
    keys = ("image", "im_shape", "scale_factor")
    return {key: paddle.to_tensor(sample[key][None], dtype="float32") for key in keys}


def export(
    folder: Path,
    family: str,
    model: dict[str, Any],
    normalize: dict[str, Any],
    variant: dict[str, Any] | None = None,
    side_file: bool = False,
) -> None:
    """`variant` holds the settings that leave NMS, or all post-processing, out of the export."""
    # An export without its NMS holds no threshold, and is compared above the documented default.
    threshold = 0.3 if variant else 0.025
    pixels = cases.picture()
    cv2.imwrite(str(folder / "picture.png"), pixels[..., ::-1])
    reader = {"inputs_def": {"image_shape": [3, SIDE, SIDE]}, "sample_transforms": steps(normalize)}
    settings = model | {
        "metric": "COCO",
        "num_classes": CLASSES,
        "use_gpu": False,
        "worker_num": 0,
        "eval_size": [SIDE, SIDE],
        "TestReader": reader,
        "exclude_nms": False,
        "export": {"post_process": True, "nms": True, "benchmark": False},
    }
    batch = read(folder / "picture.png", normalize)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        paddle.seed(0)
        whole = make_trainer(work, settings).model
        calibrate(whole, batch, threshold)
        rows = whole(batch)["bbox"].numpy()
        rows = rows[rows[:, 1] > threshold]
        trainer = make_trainer(work, settings | (variant or {}))
        trainer.model.set_state_dict(whole.state_dict())
        trainer.export(str(work))
        saved = work / "model"
        paddle2onnx.export(
            str(saved / "model.pdmodel"),
            str(saved / "model.pdiparams"),
            str(folder / "model.onnx"),
            opset_version=11,
            verbose=False,
        )
        if side_file:
            shutil.copy(saved / "infer_cfg.yml", folder)
    expected = cases.detections(rows[:, 2:], rows[:, 1], rows[:, 0])
    cases.write_case(folder, pixels, family, expected, threshold)


if __name__ == "__main__":
    os.environ["ENABLE_FALL_BACK"] = "False"  # PaddleDetection exports whole static graphs only.
    plus = partial(export, family="pp-yoloe", model=pp_yoloe(plus=True), normalize=UNIT_RANGE)
    plain = partial(export, family="pp-yoloe", model=pp_yoloe(plus=False), normalize=IMAGENET)
    pico = partial(export, family="picodet", model=picodet(), normalize=IMAGENET)
    cases.main(
        {
            "pp-yoloe-plus": plus,
            "pp-yoloe-plus-no-nms": partial(plus, variant={"exclude_nms": True}),
            "pp-yoloe-own-mean": partial(
                plain, normalize={"mean": [0.5, 0.3, 0.4], "std": [0.3, 0.4, 0.2]}, side_file=True
            ),
            "picodet": partial(pico, side_file=True),
            "picodet-no-nms": partial(pico, variant={"export": {"post_process": True}}),
            "picodet-raw": partial(pico, variant={"export": {"post_process": False}}),
        }
    )
