#!/usr/bin/env python3
"""Times torchvision's Faster and Mask R-CNN from pixels to results, beside ONNX Runtime.

A case is a folder with model.onnx and picture.png, as export_torchvision_large.py in
tests/oracles/families writes it. An exported Mask R-CNN ends in a loop that pastes each mask into a
whole picture of floats, which is slow. ONNX Runtime gets the graph without it, and OpenCV then
resizes each mask to its box alone, as Besra does.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import onnx
from compare import HERE, MOST_COUNT_ERROR, Contestant, cell, print_table, speed_up, take_turns


def without_pasting(model: onnx.ModelProto) -> None:
    """Makes the last output the small masks, with the border that torchvision pads them with."""
    graph = model.graph
    if not any(node.op_type == "Loop" for node in graph.node):
        return
    padded = [node for node in graph.node if node.op_type == "Pad"][-1]
    graph.output[-1].CopyFrom(
        onnx.helper.make_tensor_value_info(padded.output[0], onnx.TensorProto.FLOAT, None)
    )
    end = list(graph.node).index(padded) + 1
    outputs = {output.name for output in graph.output}
    assert not any(outputs & set(node.output) for node in graph.node[end:])
    del graph.node[end:]


def measure(case: Path, options: argparse.Namespace) -> tuple[list[float], list[float]]:
    """Each runtime's milliseconds, and its number of objects."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = onnx.load(case / "model.onnx")
        without_pasting(model)
        onnx.save(model, folder / "cut.onnx")
        shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
        photo = cv2.imread(str(shutil.copy(case / "picture.png", folder / "photo.png")))
        if photo is None or list(photo.shape[:2]) != shape[-2:]:
            sys.exit(f"{case}: the picture must have the size of the model's input")
        np.save(folder / "input.npy", np.zeros(shape, np.float32))
        contestants = []
        for program in (
            [options.besra, case / "model.onnx"],
            [sys.executable, HERE / "peer.py", "onnxruntime", folder / "cut.onnx"],
        ):
            contestant = Contestant([str(word) for word in (*program, options.threads, folder)])
            stack.callback(contestant.close)
            contestants.append(contestant)
            for _ in range(2):  # To load, and to warm up.
                contestant.ask("two-stage")
        times = take_turns(contestants, "two-stage", options.rounds)
        return times, [c.ask("count") for c in contestants]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="the turns that each runtime takes")
    parser.add_argument("--besra", default=HERE.parents[1] / "build/release/bin/besra_contestant")
    options = parser.parse_args()
    results = {case.name: measure(case, options) for case in options.cases}
    print(f"{options.threads} threads. Cells are Besra / onnxruntime {version('onnxruntime')}.")
    print_table(
        ["model", "pixels to results, ms", "speed-up", "objects"],
        [
            [name, cell(t, ".0f"), f"{speed_up(t):.2f}", cell(n, ".0f")]
            for name, (t, n) in results.items()
        ],
    )
    if wrong := [
        name for name, (_, n) in results.items() if max(n) - min(n) > MOST_COUNT_ERROR * max(n)
    ]:
        sys.exit(f"The objects differ from ONNX Runtime's: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
