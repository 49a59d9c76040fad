"""JPEG files a second from a folder to detections on a GPU. The folder's files are repeated.

python3 bench/gpu/files.py BESRA MODEL FOLDER COUNT [FLAG...]
"""

import itertools
import statistics
import sys
import tempfile
from pathlib import Path

from records import timed_records

ROUNDS = 3


def main(besra: str, model: str, folder: str, count: str, *flags: str) -> None:
    photos = itertools.cycle(sorted(Path(folder).resolve().glob("*.jpg")))
    with tempfile.TemporaryDirectory() as many:
        for index in range(int(count)):
            Path(many, f"{index:06}.jpg").symlink_to(next(photos))
        command = [besra, "detect", model, many, "--device", "cuda", "--format", "jsonl", *flags]
        rates = [timed_records(command)[0] for _ in range(ROUNDS)]
    print(f"{statistics.median(rates):.0f} files a second, of", *(f"{r:.0f}" for r in rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
