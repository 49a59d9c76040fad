#!/usr/bin/env python3
"""Measures the program's time and memory on a usual job, and on one ten times as large.

It needs the ffmpeg and GNU time programs.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from compare import HERE, print_table
from onnx import helper, numpy_helper

Arguments = list[str | Path]


class Jobs:
    """Each method makes the files of a job of the given size, and gives Besra's arguments."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.model: Path = options.model
        self.photo: Path = options.photo.resolve()
        self.clip: Path = options.video
        self.folder = folder

    def photos(self, count: int) -> Arguments:
        for i in range(count):
            (self.folder / f"{i}{self.photo.suffix}").symlink_to(self.photo)
        return ["detect", self.model, self.folder]

    def frames(self, count: int) -> Arguments:
        video = self.folder / "video.mp4"
        loop: Arguments = ["ffmpeg", "-v", "error", "-stream_loop", "-1", "-i", self.clip]
        subprocess.run([*loop, "-an", "-c", "copy", "-frames:v", str(count), video], check=True)
        return ["detect", self.model, video, "--track"]

    def nodes(self, count: int) -> Arguments:
        nodes, weights = [], []
        for i in range(0, count, 2):
            weight = np.random.default_rng(i).random((8, 8, 1, 1), np.float32) / 4
            weights.append(numpy_helper.from_array(weight, f"w{i}"))
            nodes.append(helper.make_node("Conv", [f"v{i}", f"w{i}"], [f"v{i + 1}"]))
            nodes.append(helper.make_node("Tanh", [f"v{i + 1}"], [f"v{i + 2}"]))
        shape = [1, 8, 16, 16]
        first, last = (
            helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, shape)
            for i in (0, count)
        )
        graph = helper.make_graph(nodes, "chain", [first], [last], weights)
        model, tensor = self.folder / "chain.onnx", self.folder / "input.npy"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
        np.save(tensor, np.ones(shape, np.float32))
        return ["run", model, "--input", tensor, "--output-dir", self.folder]

    def candidates(self, count: int) -> Arguments:
        selection = f"--size 640x640 --multi-label --score 0 --top-k {count} --max-detections 0"
        return ["detect", self.model, self.photo, *selection.split()]

    def crowd(self, count: int) -> Arguments:
        """A model that always gives `count` boxes, a picture, and annotations of those boxes."""
        side = int(count**0.5) + 1
        cell = 640 / side
        corners = [(i % side * cell, i // side * cell) for i in range(count)]
        rows = [[[x, y, x + 0.8 * cell, y + 0.8 * cell, 0.9, 0] for x, y in corners]]
        nodes = [
            helper.make_node("ReduceMean", ["images"], ["mean"], keepdims=0),
            helper.make_node("Mul", ["mean", "tiny"], ["shift"]),
            helper.make_node("Add", ["rows", "shift"], ["boxes"]),
        ]
        weights = [
            numpy_helper.from_array(np.asarray(value, np.float32), name)
            for name, value in (("rows", rows), ("tiny", 1e-4))
        ]
        first, last = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in (("images", [1, 3, 640, 640]), ("boxes", [1, count, 6]))
        )
        graph = helper.make_graph(nodes, "crowd", [first], [last], weights)
        model = self.folder / "crowd.onnx"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
        (self.folder / "crowd.pgm").write_bytes(b"P5 640 640 255\n" + bytes(640 * 640))
        boxes = [[x, y, 0.8 * cell, 0.8 * cell] for x, y in corners]
        labels = {
            "categories": [{"id": 0, "name": "0"}],
            "images": [{"id": 1, "file_name": "crowd.pgm"}],
            "annotations": [{"image_id": 1, "category_id": 0, "bbox": box} for box in boxes],
        }
        (self.folder / "crowd.json").write_text(json.dumps(labels))
        return [model, "--head", "boxes", "--max-detections", "0"]

    def tracks(self, count: int) -> Arguments:
        return ["detect", *self.crowd(count), *[self.folder / "crowd.pgm"] * 20, "--track"]

    def labels(self, count: int) -> Arguments:
        data: Arguments = ["--annotations", self.folder / "crowd.json", "--images", self.folder]
        return ["eval", *self.crowd(count), *data]

    def namesakes(self, count: int) -> Arguments:
        for i in range(count):
            (self.folder / str(i)).mkdir()
            (self.folder / f"{i}/a.pgm").write_bytes(b"P5 32 32 255\n" + bytes(32 * 32))
        flags: Arguments = ["--size", "32", "--format", "yolo", "--output-dir", self.folder / "out"]
        return ["detect", self.model, *sorted(self.folder.iterdir()), *flags]


def measure(command: Arguments) -> tuple[float, float]:
    """Seconds and peak MiB. A child of this process would start with Python's memory counted."""
    with tempfile.NamedTemporaryFile("r") as report:
        timed: Arguments = ["time", "--format=%e %M", f"--output={report.name}", *command]
        subprocess.run(timed, stdout=subprocess.DEVNULL, check=True)
        seconds, kib = map(float, report.read().split())
    return seconds, kib / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a detector that allows 640x640")
    parser.add_argument("photo", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--besra", default=HERE.parents[1] / "build/release/bin/besra")
    options = parser.parse_args()
    usual = {Jobs.photos: 500, Jobs.frames: 500, Jobs.nodes: 2000, Jobs.candidates: 30000}
    usual |= {Jobs.tracks: 5000, Jobs.labels: 20000, Jobs.namesakes: 1000}
    rows = []
    for job, size in usual.items():
        measured = []
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as folder:
                measured.append(measure([options.besra, *job(Jobs(options, Path(folder)), count)]))
        times, memory = zip(*measured, strict=True)
        rows.append(
            [
                f"{size:,} / {10 * size:,} {job.__name__}",
                " / ".join(f"{seconds:.2f}" for seconds in times),
                " / ".join(f"{mib:.0f}" for mib in memory),
            ]
        )
    print_table(["job", "time, s", "peak memory, MiB"], rows)


if __name__ == "__main__":
    main()
