"""The command line and the examples in C, C++ and Python find the same boxes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import besra
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
ANCHORS = [[11, 29], [37, 13], [23, 41]]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def raw_yolo_head():
    """Random weights, and no anchors in the graph: they can come only from the engine."""
    builder = besra.ModelBuilder()
    builder.add_input("images", "float32", [1, 3, 64, 64])
    builder.add_weight("w", np.random.default_rng(0).normal(0, 0.1, (21, 3, 8, 8)).astype("f4"))
    builder.add_weight("shape", np.int64([1, 3, 7, 8, 8]))
    builder.add_node("Conv", ["images", "w"], ["conv"], strides=[8, 8])
    builder.add_node("Reshape", ["conv", "shape"], ["split"])
    builder.add_node("Transpose", ["split"], ["output"], perm=[0, 1, 3, 4, 2])
    builder.add_output("output", "float32", [1, 3, 8, 8, 7])
    return builder.build()


@pytest.mark.skipif("BESRA_PROGRAMS" not in os.environ, reason="needs the built examples")
def test_anchors_and_preprocessing_travel_in_the_engine(tmp_path):
    engine, photo = tmp_path / "custom.besra", tmp_path / "photo.jpg"
    besra.write_image(photo, np.random.default_rng(1).integers(0, 256, (90, 131, 3), np.uint8))
    settings = {"anchors": ANCHORS, "color": "bgr", "mean": (90, 110, 130), "std": 60}
    besra.write_engine(engine, raw_yolo_head(), head="yolov5", resize="top-left", **settings)

    def lines(found):
        return [f"{d[0]} {d[1]:.4f} {' '.join(f'{v:.2f}' for v in d[2])}" for d in found]

    def direct(**options):
        found = besra.Detector(raw_yolo_head(), head="yolov5", **options).detect(photo, score=0.3)
        return lines((d.label, d.score, d.box) for d in found)

    expected = direct(resize="top-left", **settings)
    assert len(expected) > 5
    assert expected != direct(resize="top-left", **{**settings, "anchors": ANCHORS[::-1]})
    assert expected != direct(anchors=ANCHORS)

    programs = Path(os.environ["BESRA_PROGRAMS"])
    for command in [
        [programs / "detect_c"],
        [programs / "detect_cpp"],
        [sys.executable, EXAMPLES / "python/detect.py"],
    ]:
        assert output_of(*command, engine, photo).splitlines() == expected

    flags = "--score", "0.3", "--format", "jsonl"
    record = json.loads(output_of(sys.executable, "-m", "besra", "detect", engine, photo, *flags))
    found = besra.Detector(engine).detect(photo, score=0.3)
    assert [d["class_id"] for d in record["detections"]] == found.class_ids.tolist()
    # The command rounds what it prints.
    np.testing.assert_allclose([d["box"] for d in record["detections"]], found.boxes, atol=0.01)
    np.testing.assert_allclose([d["score"] for d in record["detections"]], found.scores, atol=1e-4)
