"""Exports models in each way, and holds every back end's detections against the source's.

    python exports.py PHOTO_FOLDER MODEL...

Needs onnx, onnxruntime, openvino and pillow, and a Besra that was built with both runtimes.
Each file must pass ONNX's checker. One with pre-processing and NMS also runs in the bare runtimes.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
from bare_run import BESRA, finish, verdict
from PIL import Image, ImageOps

SCORE = 0.3
WAYS = [[], ["--with-decoding"], ["--with-nms"], ["--with-preprocess", "--with-nms"]]
BACKENDS = [[], ["--backend", "onnxruntime"], ["--backend", "openvino"]]


def detect(model, photos, *flags):
    """For each photo, rows of class, score and box."""
    command = [BESRA, "detect", model, *photos, "--format", "jsonl", "--score", str(SCORE), *flags]
    lines = subprocess.check_output(command, text=True).splitlines()
    found = [json.loads(line)["detections"] for line in lines]
    return [[(d["class_id"], d["score"], *d["box"]) for d in some] for some in found]


def bare_runs(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return {
        "bare onnxruntime": lambda image: session.run(None, {"image": image}),
        "bare openvino": lambda image: compiled(image).to_tuple(),
    }


def upright_hulls(boxes, angles, size):
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    reach = abs(np.cos(angles))[:, None] * halves + abs(np.sin(angles))[:, None] * halves[:, ::-1]
    return np.hstack([np.clip(centres + sign * reach, 0, size) for sign in (-1, 1)])


def detect_bare(run, photo):
    pixels = np.array(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
    count, boxes, scores, class_ids, *more = (output[0] for output in run(pixels[None]))
    if more and more[0].ndim == 1:
        boxes = upright_hulls(boxes, more[0], pixels.shape[1::-1])
    return [(class_ids[i], scores[i], *boxes[i]) for i in range(count)]


def iou(a, b):
    shared = np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def compare(name, actual, expected, limits):
    """Each detection that is clear of the threshold must be in the other list."""
    score_limit, least_iou, lost_share = limits
    compared = lost = 0
    for these, those in [*zip(actual, expected, strict=True), *zip(expected, actual, strict=True)]:
        for one in np.array(these):
            if one[1] >= SCORE + score_limit:
                compared += 1
                lost += not any(
                    other[0] == one[0]
                    and abs(other[1] - one[1]) <= score_limit
                    and iou(one[2:], other[2:]) >= least_iou
                    for other in np.array(those)
                )
    verdict(name, compared > 0 and lost <= lost_share * compared, f"{compared - lost}/{compared}")


def limits_for(model, is_resized_elsewhere):
    """Rounded activations, or resizing without doubles, move results as in tests/expected."""
    if any(node.op_type.startswith(("Quantize", "DynamicQuantize")) for node in model.graph.node):
        return 0.1, 0.8, 0.1
    return (0.03, 0.9, 0.05) if is_resized_elsewhere else (0.005, 0.98, 0)


def check(model, photos, path):
    expected = detect(model, photos)
    for way in WAYS:
        name = f"{Path(model).name} {' '.join(way)}"
        command = [BESRA, "export", model, "-o", path, "--score", str(SCORE), *way]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            names_a_flag = result.returncode == 1 and "give --" in result.stderr
            verdict(name, names_a_flag, result.stderr.strip())
            continue
        onnx.checker.check_model(path, full_check=True)
        written = onnx.load(path)
        for backend in BACKENDS:
            found = detect(path, photos, *backend)
            compare(" ".join([name, *backend]), found, expected, limits_for(written, False))
        for runtime, run in bare_runs(path).items() if len(way) == 2 else ():
            found = [detect_bare(run, photo) for photo in photos]
            limits = limits_for(written, "openvino" in runtime)
            compare(f"{name}, {runtime}", found, expected, limits)


if __name__ == "__main__":
    pictures = [p for p in sorted(Path(sys.argv[1]).iterdir()) if p.suffix in (".jpg", ".png")]
    with tempfile.TemporaryDirectory() as folder:
        for source in sys.argv[2:]:
            check(source, pictures, f"{folder}/export.onnx")
    finish()
