#!/usr/bin/env python3
"""Times Besra beside torch.compile with CUDA graphs, in FP16, on the network alone.

Each runtime is a process that takes MODEL, BATCH and a FOLDER with input.npy, fills a batch on the
GPU with that image, and answers each request on a line with a number:
  load                   Besra only: the milliseconds that it took to its first result
  run, compile, capture  PyTorch only: its steps towards a CUDA graph
  time                   runs once, and gives the milliseconds between two CUDA events
  save                   writes the last image's outputs to FOLDER/NAME-INDEX.npy, and counts them
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnx
import onnxruntime
from roofline import roofline_ms

HERE = Path(__file__).resolve().parent
CONTESTANT = HERE.parents[1] / "build/release/bin/besra_gpu_contestant"
TURN_MS = 150
MOST_RELATIVE_ERROR = 1e-2
CORES_FOR_TUNING = 4


def take_turn(run: Callable[[], float]) -> float:
    """The median milliseconds of `run`. The first fifth of the runs only warms up."""
    times: list[float] = []
    while len(times) < 10 or sum(times) < TURN_MS:
        times.append(run())
    return median(times[len(times) // 5 :])


class Process:
    def __init__(self, command: list[str], stack: ExitStack) -> None:
        pipe = subprocess.PIPE
        self.child = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)
        )
        stack.callback(self.child.kill)

    def ask(self, request: str) -> float:
        assert self.child.stdin and self.child.stdout
        print(request, file=self.child.stdin)
        return float(self.child.stdout.readline() or sys.exit(f"{self.child.args!r}: no {request}"))

    def take_turn(self) -> float:
        return take_turn(lambda: self.ask("time"))


def relative_error(got: Any, want: Any) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def typical_row_error(got: Any, want: Any) -> float:
    """In FP16 a top-k picks rows in another order, and some other rows."""
    return median(min(relative_error(other, row) for other in got) for row in want)


class Row:
    """One model at one batch size."""

    def __init__(self, case: str, besra: Path, stack: ExitStack) -> None:
        self.model, self.batch = case.rsplit(":", 1)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        oracle = onnxruntime.InferenceSession(self.model, providers=["CPUExecutionProvider"])
        (source,) = oracle.get_inputs()
        image = np.random.default_rng(1).random((1, *source.shape[1:]), np.float32)
        np.save(self.folder / "input.npy", image)
        self.expected = oracle.run(None, {source.name: image})
        arguments = [self.model, self.batch, str(self.folder)]
        self.besra_command = [str(besra), *arguments]
        self.torch = Process([sys.executable, str(HERE / "torch_contestant.py"), *arguments], stack)

    def tune(self) -> float:
        with ExitStack() as stack:
            return Process(self.besra_command, stack).ask("load")

    def error(self, process: Process, name: str) -> float:
        """The worst relative L2 error of an output."""
        saved = [np.load(self.folder / f"{name}-{i}.npy") for i in range(int(process.ask("save")))]
        pairs = zip(saved, self.expected, strict=True)
        has_top_k = any(node.op_type == "TopK" for node in self.folded.graph.node)
        measure = typical_row_error if has_top_k else relative_error
        return float(np.max([measure(got, want[0]) for got, want in pairs]))

    def measure(self, rounds: int) -> None:
        with ExitStack() as stack:
            besra = Process(self.besra_command, stack)
            self.cached_load_ms = besra.ask("load")
            self.torch.ask("capture")
            self.folded = onnx.load(self.folder / "folded.onnx")
            turns = [(besra.take_turn(), self.torch.take_turn()) for _ in range(rounds)]
            self.besra_ms, self.torch_ms = (median(times) for times in zip(*turns, strict=True))
            self.errors = self.error(besra, "besra"), self.error(self.torch, "torch")


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def race(rows: list[Row], rounds: int) -> None:
    """Neither runtime chooses its kernels, nor is timed, while the other uses the GPU."""
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_FOR_TUNING)) as pool:
        first_loads = list(pool.map(Row.tune, rows))
    for row in rows:
        row.torch.ask("run")
    with ThreadPoolExecutor(len(rows)) as pool:
        list(pool.map(lambda row: row.torch.ask("compile"), rows))

    columns = ["batch", "Besra, ms", "PyTorch, ms", "speed-up", "roofline", "L2 errors", "loads, s"]
    print_cells("model", *columns)
    print_cells("---", *["---:"] * len(columns))
    for row, first_load_ms in zip(rows, first_loads, strict=True):
        row.measure(rounds)
        print_cells(
            Path(row.model).stem,
            row.batch,
            f"{row.besra_ms:.3f}",
            f"{row.torch_ms:.3f}",
            f"{row.torch_ms / row.besra_ms:.2f}",
            f"{roofline_ms(row.folded) / row.besra_ms:.0%}",
            " / ".join(f"{error:.0e}" for error in row.errors),
            f"{first_load_ms / 1000:.0f} / {row.cached_load_ms / 1000:.2f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", metavar="MODEL.onnx:BATCH")
    parser.add_argument("--rounds", type=int, default=3, help="the turns that each runtime takes")
    parser.add_argument("--besra", type=Path, default=CONTESTANT)
    options = parser.parse_args()
    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    print(f"PyTorch {version('torch')}. Errors are Besra's / PyTorch's; loads, first / cached.\n")
    with ExitStack() as stack:
        rows = [Row(case, options.besra, stack) for case in options.cases]
        race(rows, options.rounds)

    print("\nGeometric mean of the speed-ups")
    for title, batches in (("all", (True, False)), ("batch 1", (True,)), ("larger", (False,))):
        ratios = [row.torch_ms / row.besra_ms for row in rows if (row.batch == "1") in batches]
        if ratios:
            print(f"  {title}: {geometric_mean(ratios):.2f}")
    if wrong := [row.model for row in rows if not np.max(row.errors) <= MOST_RELATIVE_ERROR]:
        sys.exit(f"The outputs differ from ONNX Runtime's: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
