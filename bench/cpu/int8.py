#!/usr/bin/env python3
"""Times Besra's INT8 on the CPU, beside its own FP32 and ONNX Runtime's INT8, at batch 1.

Each runtime quantises the model itself, on the photo. Besra takes MODEL's .table if there is one.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
from compare import HERE, Contestant, print_table, take_turns, write_inputs
from glue import Array
from onnxruntime import quantization

COLUMNS = ["Besra FP32", "Besra INT8", "INT8 without AMX", "ONNX Runtime INT8"]


class OneInput:
    def __init__(self, name: str, tensor: Array) -> None:
        self.inputs = [{name: tensor}]

    def get_next(self) -> dict[str, Array] | None:
        return self.inputs.pop() if self.inputs else None


def quantize_for_peer(model: Path, folder: Path) -> Path:
    name = onnx.load(model, load_external_data=False).graph.input[0].name
    quantization.quantize_static(
        model,
        folder / "int8.onnx",
        OneInput(name, np.load(folder / "input.npy")),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return folder / "int8.onnx"


def measure(model: Path, options: argparse.Namespace) -> list[float]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_inputs(model, options.photo, folder)
        engine, table = folder / "int8.besra", model.with_suffix(".table")
        source = (
            ["--calibration-table", table] if table.exists() else ["--calibration", options.photo]
        )
        command = [options.programs / "besra", "build", model, "-o", engine, "--precision", "int8"]
        with subprocess.Popen([*command, *source], stdout=sys.stderr) as build:
            peer_model = quantize_for_peer(model, folder)
        if build.returncode != 0:
            sys.exit(f"{model}: the build failed")

        besra = options.programs / "besra_contestant"
        contestants = []
        for program in (
            [besra, model],
            [besra, engine],
            ["env", "BESRA_AMX=0", besra, engine],
            [sys.executable, HERE / "peer.py", "onnxruntime", peer_model],
        ):
            contestants.append(
                Contestant([str(word) for word in (*program, options.threads, folder)])
            )
            stack.callback(contestants[-1].close)
            first = contestants[-1].ask("network")
            print(f"{model.stem}: first result in {first:.0f} ms", file=sys.stderr)
        return take_turns(contestants, "network", options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files with one image input")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="the turns that each runtime takes")
    parser.add_argument("--programs", type=Path, default=HERE.parents[1] / "build/release/bin")
    options = parser.parse_args()
    rows = []
    for model in options.models:
        times = measure(model, options)
        rows.append([model.stem, *(f"{ms:.1f} ms, {times[0] / ms:.2f}x" for ms in times)])
    print_table(["model", *COLUMNS], rows)


if __name__ == "__main__":
    main()
