#!/usr/bin/env python3
"""Times Besra beside torch.compile with CUDA graphs, in FP16, on the network alone.

PyTorch runs in its default mode and in max-autotune, and the faster counts. Both keep their caches,
so a second run goes on where the first one stopped.

Each contestant is a process that takes MODEL, BATCH and a FOLDER with input.npy, fills a batch on
the GPU with that image, and answers each request on a line with a number:
  load              Besra only: the milliseconds that it took to its first result
  compile, capture  PyTorch only: its steps towards a CUDA graph; "prepare" takes both
  time              runs once, and gives the milliseconds between two CUDA events
  save              writes the last image's outputs to FOLDER/NAME-INDEX.npy, and counts them
"""

import argparse
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnx
from accuracy import Oracle, noise_for
from gpu_lock import GpuLock
from roofline import roofline_ms

HERE = Path(__file__).resolve().parent
CONTESTANT = HERE.parents[1] / "build/release/bin/besra_gpu_contestant"
TORCH_CONTESTANT = HERE / "torch_contestant.py"
TURN_MS = 150
CORES_FOR_TUNING = 4
CORES = len(os.sched_getaffinity(0))


def take_turn(run: Callable[[], float]) -> float:
    """The median milliseconds of `run`. The first fifth of the runs only warms up."""
    times: list[float] = []
    while len(times) < 10 or sum(times) < TURN_MS:
        times.append(run())
    return median(times[len(times) // 5 :])


class Process:
    """It leads a group, so that a signal reaches Inductor's workers too."""

    def __init__(self, command: list[str], stack: ExitStack, **options: Any) -> None:
        options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "process_group": 0}
        self.child = subprocess.Popen(command, text=True, bufsize=1, **options)
        stack.callback(self.end)

    def signal(self, number: int) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        with suppress(BrokenPipeError), self.child:
            pass

    def send(self, request: str) -> None:
        self.request = request
        with suppress(BrokenPipeError):  # The missing answer tells of it.
            print(request, file=self.child.stdin)

    def has_answered(self) -> bool:
        assert self.child.stdout
        return bool(select.select([self.child.stdout], [], [], 0)[0])

    def answer(self) -> float:
        assert self.child.stdout
        line = self.child.stdout.readline()
        return float(line or sys.exit(f"{self.child.args!r}: no {self.request}"))

    def ask(self, request: str) -> float:
        self.send(request)
        return self.answer()

    def take_turn(self) -> float:
        return take_turn(lambda: self.ask("time"))


class Contestant:
    """One runtime on one row. It is "waiting", "compiling", "ready", "dropped" or "failed"."""

    runtime: str

    def __init__(self, model: str, batch: str, image: Any, stack: ExitStack) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(self.folder / "input.npy", image)
        self.arguments = [model, batch, str(self.folder)]
        self.stack = stack
        self.state = "waiting"
        self.process: Process
        self.ms = self.error = np.nan

    def outputs(self) -> list[Any]:
        count = int(self.process.ask("save"))
        return [np.load(self.folder / f"{self.runtime}-{index}.npy") for index in range(count)]

    def cell(self) -> str:
        return f"{self.ms:.3f}" if self.state == "ready" else self.state


class Besra(Contestant):
    runtime = "besra"

    def __init__(self, program: Path, settings: str, *rest: Any) -> None:
        super().__init__(*rest)
        self.command = ["env", *settings.split(), str(program), *self.arguments]

    def load(self) -> float:
        self.process = Process(self.command, self.stack)
        return self.process.ask("load")

    def tune(self) -> None:
        try:
            self.first_load_ms = self.load()
            self.state = "ready"
        except SystemExit as error:
            print(error, file=sys.stderr)
            self.state = "failed"
        self.process.end()


class Torch(Contestant):
    runtime = "torch"

    def start(self, mode: str, lock: GpuLock, niceness: int, threads: int) -> None:
        command = ["nice", f"-n{niceness}", sys.executable, str(TORCH_CONTESTANT), *self.arguments]
        environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": str(threads)}
        with (self.folder / "log").open("w") as log:
            self.process = Process(
                [*command, mode, str(lock.path)], self.stack, env=environment, stderr=log
            )
        self.process.send("prepare")
        self.state = "compiling"

    def poll(self) -> None:
        if self.state != "compiling" or not self.process.has_answered():
            return
        try:
            self.process.answer()
            self.state = "ready"
        except SystemExit as error:
            log = (self.folder / "log").read_text(errors="replace")
            print(log[-1500:], error, file=sys.stderr)
            self.process.end()
            self.state = "failed"

    def is_settled(self) -> bool:
        return self.state not in ("waiting", "compiling")

    def drop(self) -> None:
        if self.state == "compiling":
            self.process.end()
        if not self.is_settled():
            self.state = "dropped"


class Row:
    """One model at one batch size."""

    def __init__(self, case: str, options: argparse.Namespace, stack: ExitStack) -> None:
        self.model, self.batch = case.rsplit(":", 1)
        self.stack = stack.enter_context(ExitStack())
        common = self.model, self.batch, noise_for(onnx.load(self.model)), self.stack
        self.besras = [Besra(options.besra, settings, *common) for settings in ["", *options.also]]
        self.default, self.autotuned = Torch(*common), Torch(*common)

    def having(self, state: str) -> list[Contestant]:
        everyone = [*self.besras, self.default, self.autotuned]
        return [contestant for contestant in everyone if contestant.state == state]

    def measure(self, rounds: int) -> None:
        self.cached_loads_ms = [besra.load() for besra in self.besras if besra.state == "ready"]
        ready = self.having("ready")
        turns = [[one.process.take_turn() for one in ready] for _ in range(rounds)]
        for one, times in zip(ready, zip(*turns, strict=True), strict=True):
            one.ms = median(times)

    def judge(self, oracle: Oracle) -> None:
        for one in self.having("ready"):
            one.error = oracle.error(one.outputs())
        self.limit = oracle.limit

    def is_right(self) -> bool:
        errors = [one.error for one in self.having("ready")]
        return not self.having("failed") and all(error <= self.limit for error in errors)

    def speed_up(self, index: int) -> float:
        return float(np.fmin(self.default.ms, self.autotuned.ms) / self.besras[index].ms)

    def cells(self) -> list[str]:
        besra, *others = self.besras
        cells = [Path(self.model).stem, self.batch]
        cells += [one.cell() for one in (besra, self.default, self.autotuned)]
        cells.append(f"{self.speed_up(0):.2f}")
        for index, other in enumerate(others, 1):
            cells.append(f"{other.cell()} ({self.speed_up(index):.2f})")
        errors = " / ".join(f"{one.error:.1e}" for one in self.having("ready"))
        cells.append(f"{errors} of {self.limit:.1e}")
        if besra.state == self.default.state == "ready":
            least_ms = roofline_ms(onnx.load(self.default.folder / "folded.onnx"))
            loads = f"{besra.first_load_ms / 1000:.0f} / {self.cached_loads_ms[0] / 1000:.2f}"
            cells += [f"{least_ms / besra.ms:.0%}", loads]
        return cells


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def advance_autotuning(rows: list[Row], lock: GpuLock, jobs: int, is_late: bool) -> None:
    """A few rows at a time, so that some are ready if the time does not do for all."""
    peers = [row.autotuned for row in rows]
    for peer in peers:
        peer.poll()
        if is_late:
            peer.drop()
    room = jobs - sum(peer.state == "compiling" for peer in peers)
    for peer in [peer for peer in peers if peer.state == "waiting"][:room]:
        # The contestant captures a CUDA graph itself.
        peer.start("max-autotune-no-cudagraphs", lock, niceness=19, threads=4)


def measure_alone(row: Row, others: list[Row], lock: GpuLock, rounds: int) -> None:
    """Whatever still compiles is paused, since a launch's time depends on the cores too."""
    busy = [one.process for other in others for one in other.having("compiling")]
    with lock.held():
        for process in busy:
            process.signal(signal.SIGSTOP)
        row.measure(rounds)
        for process in busy:
            process.signal(signal.SIGCONT)


def race(rows: list[Row], options: argparse.Namespace, lock: GpuLock, deadline: float) -> None:
    """Nothing chooses its kernels by timing, or is timed, while another process does."""
    with lock.held(), ThreadPoolExecutor(max(1, CORES // CORES_FOR_TUNING)) as pool:
        for row in rows:
            row.default.start("default", lock, niceness=10, threads=max(1, CORES // len(rows)))
        advance_autotuning(rows, lock, options.autotune_jobs, time.monotonic() > deadline)
        tunings = pool.map(Besra.tune, [besra for row in rows for besra in row.besras])
        oracles = {model: Oracle(model) for model in {row.model for row in rows}}
        list(tunings)

    columns = ["batch", "Besra, ms", "PyTorch, ms", "max-autotune, ms", "speed-up"]
    columns += [f"{settings}, ms (speed-up)" for settings in options.also]
    columns += ["L2 errors", "roofline", "loads, s"]
    print_cells("model", *columns)
    print_cells("---", *["---:"] * len(columns))
    left = list(rows)
    while left:
        advance_autotuning(left, lock, options.autotune_jobs, time.monotonic() > deadline)
        for row in left:
            row.default.poll()
        settled = [row for row in left if row.default.is_settled() and row.autotuned.is_settled()]
        if not settled:
            time.sleep(0.2)
            continue
        row = settled[0]
        left.remove(row)
        measure_alone(row, left, lock, options.rounds)
        row.judge(oracles[row.model])
        print_cells(*row.cells())
        row.stack.close()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("cases", nargs="+", metavar="MODEL.onnx:BATCH", help="max-autotune takes them in order")
    add("--rounds", type=int, default=3, help="the turns that each contestant takes")
    add("--besra", type=Path, default=CONTESTANT)
    add(
        "--also",
        action="append",
        default=[],
        metavar="'NAME=VALUE ...'",
        help="times Besra with these variables too, such as BESRA_CUDA_LIMITS=mma",
    )
    add(
        "--autotune-seconds",
        type=float,
        default=np.inf,
        help="drops max-autotune from the rows that are not ready this long after the start",
    )
    add("--autotune-jobs", type=int, default=max(1, CORES // 2), help="rows that compile at once")
    options = parser.parse_args()
    if options.autotune_jobs < 1 or options.rounds < 1:
        parser.error("--autotune-jobs and --rounds must be at least 1")
    if any("=" not in word for settings in options.also for word in settings.split()):
        parser.error("--also takes words of the form NAME=VALUE")
    return options


def main() -> None:
    options = parse_options()
    deadline = time.monotonic() + options.autotune_seconds
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # Ends the contestants too.
    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    print(f"PyTorch {version('torch')}. Errors are Besra's, then PyTorch's, and their limit.")
    print("Loads are first / cached.\n", flush=True)
    with ExitStack() as stack:
        lock = GpuLock(Path(stack.enter_context(tempfile.TemporaryDirectory()), "lock"))
        rows = [Row(case, options, stack) for case in options.cases]
        race(rows, options, lock, deadline)

    count = sum(row.autotuned.state == "ready" for row in rows)
    print(f"\nGeometric mean of the speed-ups, with max-autotune in {count} of {len(rows)} rows")
    for title, batches in (("all", (True, False)), ("batch 1", (True,)), ("larger", (False,))):
        if chosen := [row for row in rows if (row.batch == "1") in batches]:
            columns = range(1 + len(options.also))
            means = (geometric_mean(row.speed_up(index) for row in chosen) for index in columns)
            print(f"  {title}: {' / '.join(f'{mean:.2f}' for mean in means)}")
    if wrong := [f"{row.model}:{row.batch}" for row in rows if not row.is_right()]:
        sys.exit(f"A contestant failed, or differs from ONNX Runtime: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
