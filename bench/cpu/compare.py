#!/usr/bin/env python3
"""Times Besra beside OpenVINO and ONNX Runtime on the CPU, in FP32 at batch 1.

Each runtime is a process that takes MODEL, THREADS and a FOLDER with input.npy and photo.png, and
answers each request on a line with a number:
  network, detect  runs once, loading the model first if need be, and gives the milliseconds
  two-stage        as detect, for two_stage.py: with the model's own settings
  save             writes the network's outputs to FOLDER/NAME-INDEX.npy and gives their number
  count            how many boxes with an area the last detect found; OpenCV merges empty ones
  ready            zero
  flops, peak      Besra only: the model's FLOPs; the GFLOP/s of multiply-adds in registers
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median

import cv2
import numpy as np
import onnx
from glue import Array, find_decoder, letterbox

HERE = Path(__file__).resolve().parent
# The last is the oracle too. OpenVINO is left out where it is not installed.
NAMES = ("besra", *(["openvino"] if find_spec("openvino") else []), "onnxruntime")
TURN_MS = 300
MOST_RELATIVE_ERROR = 1e-3
MOST_SCORE_ERROR = 2e-3
# Resizing rounds differently, which moves a few boxes across a threshold. A photo that scales to
# whole pixels, such as a 1080p one, moves fewest.
MOST_COUNT_ERROR = 0.05


class Contestant:
    """Stopped between its turns, so that its spinning threads cannot slow the others."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.ask("ready")

    def ask(self, request: str, at_least_ms: float = 0) -> float:
        """The median answer, of as many as add up to `at_least_ms`."""
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        answers: list[float] = []
        while not answers or (at_least_ms > 0 and sum(answers) < at_least_ms):
            self.process.stdin.write(request + "\n")
            if not (line := self.process.stdout.readline()):
                sys.exit(f"{self.process.args!r} failed at '{request}'")
            answers.append(float(line))
        self.process.send_signal(signal.SIGSTOP)
        return median(answers)

    def memory_mib(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Result:
    """Lists are in the order of NAMES."""

    model: str
    network_ms: list[float]
    flops: float
    peak_gflops: float
    cold_ms: list[float]
    memory_mib: list[float]
    relative_error: float
    score_error: float
    detect_ms: list[float] | None = None
    counts: list[float] | None = None

    def shares(self, times: list[float], peak_gflops: float) -> list[float]:
        return [self.flops / ms / 1e6 / peak_gflops for ms in times]

    def agrees(self) -> bool:
        counts = self.counts or [0]
        return (
            self.relative_error <= MOST_RELATIVE_ERROR
            and self.score_error <= MOST_SCORE_ERROR
            and max(counts) - min(counts) <= MOST_COUNT_ERROR * max(counts)
        )


def take_turns(contestants: list[Contestant], request: str, rounds: int) -> list[float]:
    times = [[c.ask(request, TURN_MS) for c in contestants] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def saved_outputs(contestant: Contestant, name: str, folder: Path) -> list[Array]:
    return [np.load(folder / f"{name}-{i}.npy") for i in range(int(contestant.ask("save")))]


def errors(actual: list[Array], expected: list[Array]) -> tuple[float, float]:
    """The worst relative L2 error of an output, and the worst error in a score: in any row of an
    output whose values all lie between 0 and 1."""
    relative, score = [0.0], [0.0]
    for got, want in zip(actual, expected, strict=True):
        difference = np.abs(got.astype(np.float64) - want)
        relative.append(float(np.linalg.norm(difference) / np.linalg.norm(want)))
        score.append(difference[((want >= 0) & (want <= 1)).all(axis=-1)].max(initial=0))
    return float(np.max(relative)), float(np.max(score))


def in_order_of(actual: Array, expected: Array) -> Array:
    """A top-k may rank two nearly equal rows either way: pairs each with the nearest one left."""
    left = list(actual[0])
    rows = [left.pop(int(np.abs(np.array(left) - row).max(axis=1).argmin())) for row in expected[0]]
    return np.array([rows])


def write_inputs(model: Path, photo_path: Path, folder: Path) -> None:
    source = onnx.load(model, load_external_data=False).graph.input[0]
    shape = (1, *(axis.dim_value for axis in source.type.tensor_type.shape.dim[1:]))
    if len(shape) != 4 or shape[1] != 3 or 0 in shape:
        sys.exit(f"{model}: the input must be an NCHW image of a fixed size")
    if (photo := cv2.imread(str(photo_path))) is None:
        sys.exit(f"{photo_path}: not an image")
    cv2.imwrite(str(folder / "photo.png"), photo)
    np.save(folder / "input.npy", letterbox(photo, shape)[0])


def measure(model: Path, options: argparse.Namespace) -> Result:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        graph = onnx.load(model, load_external_data=False).graph
        write_inputs(model, options.photo, folder)
        contestants, cold, memory = [], [], []
        for name in NAMES:
            program = (
                [options.besra] if name == "besra" else [sys.executable, HERE / "peer.py", name]
            )
            contestant = Contestant(
                [str(word) for word in (*program, model, options.threads, folder)]
            )
            stack.callback(contestant.close)
            contestants.append(contestant)
            idle = contestant.memory_mib("VmRSS")
            cold.append(contestant.ask("network"))
            contestant.ask("network", TURN_MS)
            memory.append(contestant.memory_mib("VmHWM") - idle)

        besra = contestants[0]
        times = take_turns(contestants, "network", options.rounds)
        peak = max(besra.ask("peak") for _ in range(10))
        expected = saved_outputs(contestants[-1], NAMES[-1], folder)
        actual = saved_outputs(besra, NAMES[0], folder)
        if any(node.op_type == "TopK" for node in graph.node) and [a.ndim for a in actual] == [3]:
            actual = [in_order_of(actual[0], expected[0])]
        error = errors(actual, expected)
        result = Result(model.stem, times, besra.ask("flops"), peak, cold, memory, *error)
        if find_decoder(expected) and not options.network_only:
            besra.ask("detect")
            result.detect_ms = take_turns(contestants, "detect", options.rounds)
            result.counts = [c.ask("count") for c in contestants]
        return result


def speed_up(times: list[float]) -> float:
    return min(times[1:]) / times[0]


def cell(values: list[float], style: str) -> str:
    return " / ".join(format(value, style) for value in values)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    rule = ["---", *["---:"] * (len(header) - 1)]
    print("".join(f"\n| {' | '.join(row)} |" for row in [header, rule, *rows]))


def report(results: list[Result], threads: int) -> None:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{cpu[0] if cpu else 'Unnamed CPU'}, {threads} threads. Cells are Besra / ", end="")
    print(" / ".join(f"{name} {version(name)}" for name in NAMES[1:]) + ".")
    # Other work on the machine can only lower it.
    peak = max(r.peak_gflops for r in results)
    print(f"The FMA peak is {peak:.0f} GFLOP/s.")
    print_table(
        ["model", "network, ms", "speed-up", "share of FMA peak", "L2 error", "score error"],
        [
            [r.model, cell(r.network_ms, ".1f"), f"{speed_up(r.network_ms):.2f}",
             cell(r.shares(r.network_ms, peak), ".0%"), f"{r.relative_error:.0e}",
             f"{r.score_error:.0e}"]
            for r in results
        ],
    )  # fmt: skip
    print(f"\nGeometric mean: {geometric_mean(speed_up(r.network_ms) for r in results):.2f}")
    detectors = [(r, r.detect_ms, r.counts) for r in results if r.detect_ms and r.counts]
    if detectors:
        print_table(
            ["model", "photo to boxes, ms", "speed-up", "share of FMA peak", "objects"],
            [
                [r.model, cell(t, ".1f"), f"{speed_up(t):.2f}", cell(r.shares(t, peak), ".0%"),
                 cell(n, ".0f")]
                for r, t, n in detectors
            ],
        )  # fmt: skip
        print(f"\nGeometric mean: {geometric_mean(speed_up(t) for _, t, _ in detectors):.2f}")
    print_table(
        ["model", "file to first result, ms", "peak memory, MiB"],
        [[r.model, cell(r.cold_ms, ".0f"), cell(r.memory_mib, ".0f")] for r in results],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files with one image input")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="the turns that each runtime takes")
    parser.add_argument("--network-only", action="store_true")
    parser.add_argument("--besra", default=HERE.parents[1] / "build/release/bin/besra_contestant")
    parser.add_argument("--avx2", action="store_true", help="holds Besra and OpenVINO to AVX2")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(BESRA_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2")
    results = [measure(model, options) for model in options.models]
    report(results, options.threads)
    if wrong := [r.model for r in results if not r.agrees()]:
        sys.exit(f"The outputs or the objects differ from the peers': {', '.join(wrong)}")


if __name__ == "__main__":
    main()
