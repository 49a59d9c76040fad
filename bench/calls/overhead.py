"""What a call through C, Python or the manager costs beyond Detector::detect in C++.

    PYTHONPATH=build/release/python build/python-env/bin/python bench/calls/overhead.py MODEL PHOTO

The model runs on one thread at a small size, so that its own noise does not hide microseconds. All
ways take turns in each round; the figure is the median over rounds of the difference from C++.
"""

import argparse
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import besra

PROGRAM = Path(__file__).parents[2] / "build/release/bin/besra_calls"
NATIVE_WAYS = ("C++", "C", "manager", "manager, asynchronous")


def median_microseconds(call: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1000


def ask(program: "subprocess.Popen[str]", way: str) -> float:
    assert program.stdin and program.stdout
    print(way, file=program.stdin, flush=True)
    return float(program.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("--side", type=int, default=64, help="of the network's input")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--calls", type=int, default=31, help="of each way in a round")
    args = parser.parse_args()

    image = besra.read_image(args.photo)
    detector = besra.Detector(args.model, threads=1, size=args.side)
    manager = besra.Manager()
    manager.load("model", args.model, threads=1, size=args.side)
    python_ways: dict[str, Callable[[], object]] = {
        "Python": lambda: detector.detect(image, score=0.3),
        "Python, reading .boxes": lambda: detector.detect(image, score=0.3).boxes,
        "Python's manager": lambda: manager.detect("model", image, score=0.3),
        "Python's future": lambda: manager.detect_async("model", image, score=0.3).result(),
    }

    command = [str(PROGRAM), args.model, args.photo, str(args.side), str(args.calls)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cpp:
        timers = {way: partial(ask, cpp, way) for way in NATIVE_WAYS}
        for way, call in python_ways.items():
            timers[way] = partial(median_microseconds, call, args.calls)
        shuffler = random.Random(0)
        orders = (shuffler.sample(list(timers), len(timers)) for _ in range(args.rounds))
        rounds = [{way: timers[way]() for way in order} for order in orders]

    print(f"{'microseconds':24}{'a call':>8}{'more':>8}   quartiles")
    for way in timers:
        whole = statistics.median(each[way] for each in rounds)
        low, more, high = statistics.quantiles(each[way] - each["C++"] for each in rounds)
        print(f"{way:24}{whole:8.1f}{more:8.1f}   {low:.1f} to {high:.1f}")


if __name__ == "__main__":
    main()
