#!/usr/bin/env python3
"""Times an INT8 engine beside its FP16 source on a GPU, on the network alone.

MODEL.besra, beside MODEL.onnx, is the result of `besra build --precision int8`.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from compare import CONTESTANT, Process, print_cells


def commands_of(case: str, besra: Path, stack: ExitStack) -> list[list[str]]:
    name, batch = case.rsplit(":", 1)
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    axes = onnx.load(name).graph.input[0].type.tensor_type.shape.dim
    shape = (1, *(axis.dim_value for axis in axes[1:]))
    np.save(Path(folder, "input.npy"), np.random.default_rng(1).random(shape, np.float32))
    models = name, Path(name).with_suffix(".besra")
    return [[str(besra), str(model), batch, folder] for model in models]


def tune(command: list[str]) -> None:
    with ExitStack() as stack:
        Process(command, stack).ask("load")


def race(commands: list[list[str]], rounds: int) -> list[float]:
    with ExitStack() as stack:
        processes = [Process(command, stack) for command in commands]
        for process in processes:
            process.ask("load")
        turns = [[process.take_turn() for process in processes] for _ in range(rounds)]
        return [median(times) for times in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", metavar="MODEL.onnx:BATCH")
    parser.add_argument("--rounds", type=int, default=3, help="the turns that each one takes")
    parser.add_argument("--besra", type=Path, default=CONTESTANT)
    options = parser.parse_args()
    with ExitStack() as stack:
        pairs = [commands_of(case, options.besra, stack) for case in options.cases]
        with ThreadPoolExecutor(len(pairs)) as pool:
            list(pool.map(tune, (command for pair in pairs for command in pair)))
        print_cells("model", "batch", "FP16, ms", "INT8, ms", "speed-up", "INT8 images a second")
        print_cells("---", *["---:"] * 5)
        for pair in pairs:
            _, model, batch, _ = pair[0]
            fp16, int8 = race(pair, options.rounds)
            figures = f"{fp16:.3f}", f"{int8:.3f}", f"{fp16 / int8:.2f}"
            print_cells(Path(model).stem, batch, *figures, f"{1000 * int(batch) / int8:,.0f}")


if __name__ == "__main__":
    main()
