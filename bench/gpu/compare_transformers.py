#!/usr/bin/env python3
"""Times Besra on the transformers of transformers_zoo.py, beside their own PyTorch modules.

The method is compare.py's. Besra gets each module's ONNX export.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from accuracy import MOST_RELATIVE_ERROR, relative_error, typical_row_error
from compare import CONTESTANT, CORES_FOR_TUNING, HERE, Process, print_cells

NAMES = ["rf-detr", "vit-s14", "vit-b16", "clip-b16", "swin-t", "convnext-t"]
WITH_TOP_K = {"rf-detr"}


class Row:
    """One network at one batch size."""

    def __init__(self, name: str, batch: int, besra: Path, stack: ExitStack) -> None:
        self.name, self.batch = name, batch
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rest = [str(batch), str(self.folder)]
        self.besra_command = [str(besra), str(self.folder / "model.onnx"), *rest]
        peer = str(HERE / "transformer_contestant.py")
        self.torch = Process([sys.executable, peer, name, *rest], stack)

    def prepare(self) -> None:
        self.torch.ask("export")
        self.torch.ask("compile")

    def tune(self) -> None:
        with ExitStack() as stack:
            Process(self.besra_command, stack).ask("load")

    def error(self, process: Process, name: str) -> float:
        """The worst relative L2 error of an output."""
        measure = typical_row_error if self.name in WITH_TOP_K else relative_error
        errors = [
            measure(*(np.load(self.folder / f"{whose}-{i}.npy") for whose in (name, "expected")))
            for i in range(int(process.ask("save")))
        ]
        return float(np.max(errors))

    def measure(self, rounds: int) -> None:
        with ExitStack() as stack:
            besra = Process(self.besra_command, stack)
            besra.ask("load")
            self.torch.ask("capture")
            turns = [(besra.take_turn(), self.torch.take_turn()) for _ in range(rounds)]
            self.besra_ms, self.torch_ms = (median(times) for times in zip(*turns, strict=True))
            self.errors = self.error(besra, "besra"), self.error(self.torch, "torch")


def race(rows: list[Row], rounds: int) -> None:
    with ThreadPoolExecutor(len(rows)) as pool:
        list(pool.map(Row.prepare, rows))
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_FOR_TUNING)) as pool:
        list(pool.map(Row.tune, rows))
    columns = ["batch", "Besra, ms", "PyTorch, ms", "speed-up", "L2 errors"]
    print_cells("model", *columns)
    print_cells("---", *["---:"] * len(columns))
    for row in rows:
        row.measure(rounds)
        print_cells(
            row.name,
            str(row.batch),
            f"{row.besra_ms:.3f}",
            f"{row.torch_ms:.3f}",
            f"{row.torch_ms / row.besra_ms:.2f}",
            " / ".join(f"{error:.0e}" for error in row.errors),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=3, help="the turns that each runtime takes")
    parser.add_argument("--besra", type=Path, default=CONTESTANT)
    options = parser.parse_args()
    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    print(f"PyTorch {version('torch')}. Errors are Besra's / PyTorch's, against its own FP32.\n")
    with ExitStack() as stack:
        rows = [Row(n, b, options.besra, stack) for n in options.names for b in options.batches]
        race(rows, options.rounds)

    print("\nGeometric mean of the speed-ups")
    for batch in options.batches:
        ratios = [row.torch_ms / row.besra_ms for row in rows if row.batch == batch]
        print(f"  batch {batch}: {geometric_mean(ratios):.2f}")
    if wrong := [row.name for row in rows if not row.errors[0] <= MOST_RELATIVE_ERROR]:
        sys.exit(f"Besra's outputs differ from PyTorch's in FP32: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
