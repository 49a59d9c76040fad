"""Compares TFLite models in Besra and in LiteRT: python tflite_litert.py PHOTO MODEL...

Needs ai-edge-litert and pillow. An SSD's boxes are compared, both from `run` and from `detect`.
Of other models the outputs are, with a tolerance that depends on how they are quantised.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from bare_run import BESRA, compare, finish, run, verdict
from PIL import Image

CLEAR_SCORE = 0.45


def input_for(photo, details):
    planar = details["shape"][1] == 3
    height, width = details["shape"][2:] if planar else details["shape"][1:3]
    picture = photo.resize((width, height), Image.BILINEAR)
    x = np.asarray(picture)[None]
    if details["dtype"] != np.uint8:
        x = x / 127.5 - 1
        scale, zero = details["quantization"]
        x = np.clip(np.round(x / scale) + zero, -128, 127) if scale else x
    return picture, (x.transpose(0, 3, 1, 2) if planar else x).astype(details["dtype"], order="C")


def compare_boxes(name, actual, expected, tolerance):
    """Rows are four corners as fractions, a class and a score. Each clear one needs a partner."""
    distances = [
        np.abs(others - row).max(axis=1).min(initial=1)
        for rows, others in [(actual, expected), (expected, actual)]
        for row in rows[rows[:, 5] > CLEAR_SCORE]
    ]
    worst = max(distances, default=1)
    verdict(name, worst <= tolerance, f"{len(distances)} boxes within {worst:.1e}")


def detect(model, picture):
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        picture.save(file.name)
        found = json.loads(
            subprocess.check_output([BESRA, "detect", model, file.name, "--format", "jsonl"])
        )
    sides = np.array(picture.size * 2)
    rows = [
        [*(d["box"] / sides)[[1, 0, 3, 2]], d["class_id"], d["score"]] for d in found["detections"]
    ]
    return np.array(rows).reshape(-1, 6)


def check(photo, model):
    interpreter = Interpreter(model)
    interpreter.allocate_tensors()
    details = interpreter.get_input_details()[0]
    picture, x = input_for(photo, details)
    interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    indices = [output["index"] for output in interpreter.get_output_details()]
    actual = dict(zip(indices, run(model, x).values(), strict=True))
    types = {tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    quantised = bool(types & {np.int8, np.uint8})
    operators = {op["op_name"]: op for op in interpreter._get_ops_details()}
    if "TFLite_Detection_PostProcess" not in operators:
        for index in indices:
            compare(model, actual[index], interpreter.get_tensor(index), 0.1 if quantised else 1e-4)
        return

    def rows(get):
        boxes, classes, scores, _ = map(get, operators["TFLite_Detection_PostProcess"]["outputs"])
        return np.column_stack([boxes[0].clip(0, 1), classes[0], scores[0]])

    expected = rows(interpreter.get_tensor)
    tolerance = 0.06 if quantised else 1e-3
    compare_boxes(f"{model} run", rows(actual.get), expected, tolerance)
    compare_boxes(f"{model} detect", detect(model, picture), expected, tolerance)


if __name__ == "__main__":
    for path in sys.argv[2:]:
        check(Image.open(sys.argv[1]).convert("RGB"), path)
    finish()
