"""Compares Besra with Paddle on seeded PaddleDetection exports.

    python paddle_detection.py FOLDER [NAME...]

Needs paddlepaddle 2.6, paddledet 2.6 with its requirements, and pillow.
The exports are kept in FOLDER.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
from bare_run import BESRA, compare, finish, run
from PIL import Image

SIDE = 128
NMS = {"name": "MultiClassNMS", "keep_top_k": 30, "score_threshold": 0.3, "nms_threshold": 0.6}
CONV_HEAD = {"name": "PicoFeat", "feat_in": 32, "feat_out": 32, "num_convs": 1, "num_fpn_stride": 4,
             "norm_type": "bn", "share_cls_reg": True, "use_se": True}  # fmt: skip
CONFIGS = {
    "picodet": {
        "architecture": "PicoDet",
        "PicoDet": {"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
        "LCNet": {"scale": 0.25, "feature_maps": [3, 4, 5]},
        "LCPAN": {"out_channels": 32, "use_depthwise": True, "num_features": 4},
        "PicoHeadV2": {"conv_feat": CONV_HEAD, "fpn_stride": [8, 16, 32, 64], "feat_in_chan": 32,
                       "reg_max": 7, "cell_offset": 0.5, "nms": NMS, "loss_class": "VarifocalLoss",
                       "assigner": "TaskAlignedAssigner", "static_assigner": "ATSSAssigner"},
    },
    "pp-yoloe": {
        "architecture": "YOLOv3", "depth_mult": 0.33, "width_mult": 0.25,
        "YOLOv3": {"backbone": "CSPResNet", "neck": "CustomCSPPAN", "yolo_head": "PPYOLOEHead",
                   "post_process": None},
        "CSPResNet": {"return_idx": [1, 2, 3], "use_large_stem": True, "use_alpha": True},
        "CustomCSPPAN": {"out_channels": [768, 384, 192], "act": "swish", "spp": True},
        "PPYOLOEHead": {"nms": NMS},
    },
    "pp-yolo": {
        "architecture": "YOLOv3",
        "YOLOv3": {"backbone": "ResNet", "neck": "PPYOLOFPN", "yolo_head": "YOLOv3Head",
                   "post_process": "BBoxPostProcess"},
        "ResNet": {"depth": 18, "variant": "d", "return_idx": [1, 2, 3], "dcn_v2_stages": [3]},
        "PPYOLOFPN": {"coord_conv": True, "drop_block": True, "spp": True, "conv_block_num": 0},
        "YOLOv3Head": {"iou_aware": True, "iou_aware_factor": 0.4},
        "BBoxPostProcess": {"decode": {"name": "YOLOBox", "scale_x_y": 1.05}, "nms": NMS},
    },
}  # fmt: skip
INFER_CONFIG = f"""arch: YOLO
Preprocess:
- {{type: Resize, interp: 0, keep_ratio: false, target_size: [{SIDE}, {SIDE}]}}
- {{type: NormalizeImage, is_scale: true, mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}}
- {{type: Permute}}
label_list: [a, b, c]
"""


def seed(layer, inputs):
    """Heads start at zero, and other layers so small that the image would not matter."""
    layer.weight.set_value(paddle.randn(layer.weight.shape))
    if layer.bias is not None:
        layer.bias.set_value(paddle.zeros_like(layer.bias))
    layer.weight.set_value(layer.weight * 0.7 / layer.forward(*inputs).std())


def export(config, folder, feed):
    import ppdet.modeling  # noqa: F401
    from ppdet.core import workspace
    from ppdet.engine.export_utils import _prune_input_spec

    workspace.merge_config({"num_classes": 3, "eval_size": [SIDE, SIDE], **config})
    paddle.seed(1)
    model = workspace.create(config["architecture"])
    model.eval()
    for layer in model.sublayers():
        if hasattr(layer, "convert_to_deploy"):
            layer.convert_to_deploy()
    convolutions = [one for one in model.sublayers() if isinstance(one, paddle.nn.Conv2D)]
    hooks = [c.register_forward_pre_hook(seed) for c in convolutions if not c.weight.stop_gradient]
    model({key: paddle.to_tensor(value) for key, value in feed.items()})
    for hook in hooks:
        hook.remove()
    model.deploy = model.export_post_process = model.export_nms = True
    spec = {k: paddle.static.InputSpec([None, *v.shape[1:]], name=k) for k, v in feed.items()}
    static = paddle.jit.to_static(model, input_spec=[spec], full_graph=True)
    used = _prune_input_spec([spec], static.forward.main_program, static.forward.outputs)
    paddle.jit.save(static, str(folder / "model"), input_spec=used)
    (folder / "infer_cfg.yml").write_text(INFER_CONFIG)


def check(name, folder):
    small = np.random.default_rng(1).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
    feed = {
        "image": ((small / 255 - 0.5) / 0.25).transpose(2, 0, 1)[None],
        "im_shape": np.array([[SIDE, SIDE]]),
        "scale_factor": np.array([[0.5, 0.25]]),
    }
    feed = {key: value.astype(np.float32, order="C") for key, value in feed.items()}
    model = folder / "model.pdmodel"
    if not model.exists():
        export(CONFIGS[name], folder, feed)
    paddle.enable_static()
    executor = paddle.static.Executor()
    program, names, outputs = paddle.static.load_inference_model(str(folder / "model"), executor)
    expected = executor.run(program, {key: feed[key] for key in names}, outputs)[0]
    expected = expected[np.argsort(-expected[:, 1], kind="stable")]
    actual = next(iter(run(model, *[feed[key] for key in names]).values()))
    compare(f"{name} run", actual, expected)

    Image.fromarray(small.repeat(2, 0).repeat(4, 1)).save(folder / "image.png")
    command = [
        BESRA,
        "detect",
        model,
        folder / "image.png",
        "--format",
        "jsonl",
        "--multi-label",
        "--max-detections",
        "30",
    ]
    found = json.loads(subprocess.check_output(command))["detections"]
    expected[:, 2:] = expected[:, 2:].clip(0, [4 * SIDE, 2 * SIDE] * 2)
    compare(
        f"{name} detect",
        np.array([[d["class_id"], d["score"], *d["box"]] for d in found]),
        expected,
        1e-3,
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        check(sys.argv[2], Path(sys.argv[1], sys.argv[2]))
        finish()
    # PaddleDetection's configuration is global, so each model gets a process of its own.
    sys.exit(
        max(
            subprocess.call([sys.executable, *sys.argv[:2], name])
            for name in sys.argv[2:] or CONFIGS
        )
    )
