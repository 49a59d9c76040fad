"""Compares Besra's Matrix NMS and multi-class NMS with Paddle's, on a small seeded YOLO.

    python paddle_nms.py

Needs paddlepaddle 2.6, onnx, onnxruntime and pillow. It checks `run`, `detect`, an engine, and the
exports, both reopened and on ONNX Runtime.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import paddle
from bare_run import BESRA, compare, finish, run
from PIL import Image

SIDE = 64
CLASSES = 3
THRESHOLD = 0.1
INFER_CONFIG = f"""Preprocess:
- {{type: Resize, interp: 0, keep_ratio: false, target_size: [{SIDE}, {SIDE}]}}
- {{type: NormalizeImage, is_scale: true, mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}}
"""
COMMON = {"score_threshold": THRESHOLD, "nms_top_k": -1, "keep_top_k": 100, "background_label": -1}
MATRIX = {**COMMON, "post_threshold": THRESHOLD, "use_gaussian": False, "gaussian_sigma": 2.0}
PLAIN = {**COMMON, "nms_threshold": 0.45, "nms_eta": 1.0}
CASES = {
    "linear": ("matrix_nms", {**MATRIX, "normalized": True}),
    "linear, in pixels": ("matrix_nms", {**MATRIX, "normalized": False}),
    "gaussian": ("matrix_nms", {**MATRIX, "normalized": False, "use_gaussian": True}),
    "limits": ("matrix_nms", {**MATRIX, "normalized": False, "nms_top_k": 20, "keep_top_k": 25,
                              "score_threshold": 0.3, "background_label": 1}),
    "plain": ("multiclass_nms3", {**PLAIN, "normalized": True, "nms_top_k": 1000}),
    "plain, in pixels": ("multiclass_nms3", {**PLAIN, "normalized": False}),
}  # fmt: skip


def build(kind: str, attributes: dict, clips: bool) -> tuple[list, list]:
    """With `clips`, it decodes as PP-YOLO does. Otherwise it divides by the scale, as PP-YOLOE."""
    image = paddle.static.data("image", [None, 3, SIDE, SIDE])
    shape = paddle.static.data("im_shape", [None, 2])
    scale = paddle.static.data("scale_factor", [None, 2])
    raw = paddle.static.nn.conv2d(image, 2 * (5 + CLASSES), 8, 8) * 0.5
    size = paddle.cast(shape / scale if clips else shape, "int32")
    anchors = [14, 20, 24, 16]
    boxes, scores = paddle.vision.ops.yolo_box(raw, size, anchors, CLASSES, 0.005, 8, clips)
    if not clips:
        y, x = paddle.split(scale, 2, axis=-1)
        boxes = boxes / paddle.concat([x, y, x, y], axis=-1).reshape([-1, 1, 4])
    block = paddle.static.default_main_program().current_block()
    count = "RoisNum" if kind == "matrix_nms" else "NmsRoisNum"
    types = {"Out": "float32", "Index": "int32", count: "int32"}
    outputs = {slot: block.create_var(dtype=dtype) for slot, dtype in types.items()}
    inputs = {"BBoxes": boxes, "Scores": scores.transpose([0, 2, 1])}
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attributes)
    return [image, shape, scale], [outputs["Out"], outputs[count]]


def best_first(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-rows[:, 1], kind="stable")]


def check(name: str, kind: str, attributes: dict, clips: bool, folder: Path) -> None:
    small = np.random.default_rng(1).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
    picture = small.repeat(2, 0).repeat(4, 1)
    Image.fromarray(picture).save(folder / "image.png")
    arrays = [((small / 255 - 0.5) / 0.25).transpose(2, 0, 1)[None], [[SIDE, SIDE]], [[0.5, 0.25]]]
    arrays = [np.array(array, np.float32, order="C") for array in arrays]
    feed = dict(zip(["image", "im_shape", "scale_factor"], arrays, strict=True))
    executor = paddle.static.Executor()
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        paddle.seed(1)
        inputs, outputs = build(kind, attributes, clips)
        executor.run(paddle.static.default_startup_program())
        paddle.static.save_inference_model(str(folder / "model"), inputs, outputs, executor)
        expected = best_first(executor.run(feed=feed, fetch_list=outputs, return_numpy=True)[0])
    (folder / "infer_cfg.yml").write_text(INFER_CONFIG)
    model = folder / "model.pdmodel"
    flags = ["--score", str(THRESHOLD)] + ["--multi-label"] * (kind != "matrix_nms")

    def write(command: str, *more: str) -> Path:
        path = folder / "out" / f"{command}{len(more)}"
        path.parent.mkdir(exist_ok=True)
        subprocess.check_output([BESRA, command, model, "-o", path, *flags, *more])
        return path

    def on_runtime(path: Path, values: dict) -> list:
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path).run(None, values)

    compare(f"{name}: run", next(iter(run(model, *arrays).values())), expected)
    plain, whole = write("export"), write("export", "--with-nms", "--with-preprocess")
    compare(f"{name}: export on ONNX Runtime", on_runtime(plain, feed)[0], expected)
    expected[:, 2:] = expected[:, 2:].clip(0, [4 * SIDE, 2 * SIDE] * 2)
    count, boxes, scores, ids = (one[0] for one in on_runtime(whole, {"image": picture[None]}))
    rows = np.column_stack([ids, scores, boxes])[:count]
    compare(f"{name}: whole export on ONNX Runtime", rows, expected)
    for path in (model, write("build"), plain, write("export", "--with-decoding"), whole):
        command = [BESRA, "detect", path, folder / "image.png", "--format", "jsonl", *flags]
        found = json.loads(subprocess.check_output(command))["detections"]
        rows = np.array([[d["class_id"], d["score"], *d["box"]] for d in found])
        compare(f"{name}: detect with {path.name}", rows, expected)


if __name__ == "__main__":
    paddle.enable_static()
    for case, (operator, settings) in CASES.items():
        for clipping in (False, True):
            with tempfile.TemporaryDirectory() as place:
                check(case + ", clipped" * clipping, operator, settings, clipping, Path(place))
    finish()
