"""Holds Besra against Transformers' results on the checkpoints in tests/checkpoints.

Every detection of each side needs a partner on the other, within a pixel and 0.01. Where a case has
the bare network's outputs, those must agree far more closely.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from array import array
from pathlib import Path
from typing import Any

from compare import Detection, Size, agree, coordinates

PICTURES = Path(__file__).parents[2] / "exports"
SCORE_TOLERANCE = 0.01
PIXEL_TOLERANCE = 1.0
OUTPUT_TOLERANCE = 3e-4


def waves(shape: list[int]) -> "array[float]":
    """An input that needs no storing."""
    count = math.prod(shape)
    return array("f", (math.sin(0.37 * i) + math.sin(2e-6 * i * i) for i in range(count)))


def output_gap(besra: list[str], folder: Path, bare: dict[str, Any]) -> float:
    """The largest difference from the stored outputs."""
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {tuple(bare['shape'])}}}"
    start = b"\x93NUMPY\x01\x00\x76\x00" + header.ljust(117).encode() + b"\n"
    (folder / "input.npy").write_bytes(start + waves(bare["shape"]).tobytes())
    files = ["--input", str(folder / "input.npy"), "--output-dir", str(folder / "outputs")]
    command = [besra[0], "run", str(folder), *files, *besra[1:]]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    gaps = []
    for index, expected in enumerate(bare["outputs"]):
        content = (folder / f"outputs/{index}.npy").read_bytes()
        actual = array("f", content[content.index(b"\n", 10) + 1 :])
        gaps += [abs(a - b) for a, b in zip(actual, expected, strict=True)]
    return math.inf if any(map(math.isnan, gaps)) else max(gaps)


def distance(a: Detection, b: Detection, size: Size) -> float:
    """In tolerances."""
    if not agree(a, b, *size):
        return math.inf
    pairs = zip(coordinates(a, *size), coordinates(b, *size), strict=True)
    pixels = max(abs(u - v) for u, v in pairs)
    return max(pixels / PIXEL_TOLERANCE, abs(a["score"] - b["score"]) / SCORE_TOLERANCE)


def detection_gap(ours: list[Detection], case: dict[str, Any], size: Size) -> float:
    """The largest distance to a partner. A score at the cut may fall on either side of it."""
    theirs = case["detections"]
    cut = theirs[-1]["score"] if len(ours) == len(theirs) else case["threshold"]
    gaps = []
    for these, those in ((ours, theirs), (theirs, ours)):
        free = list(those)
        for one in these:
            gap, index = min(
                ((distance(one, other, size), i) for i, other in enumerate(free)),
                default=(math.inf, 0),
            )
            if gap <= 1:
                del free[index]
            if gap <= 1 or abs(one["score"] - cut) > SCORE_TOLERANCE:
                gaps.append(gap)
    return max(gaps, default=math.inf)


def check(folder: Path, besra: list[str]) -> tuple[bool, str]:
    case = json.loads((folder / "expected.json").read_text())
    command = [besra[0], "detect", str(folder), str(PICTURES / case["picture"]), *case["flags"]]
    result = subprocess.run(
        [*command, "--format", "jsonl", *besra[1:]], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        return False, f"status {result.returncode}: {result.stderr.strip()}"
    record = json.loads(result.stdout)
    ours = record["detections"]
    gap = detection_gap(ours, case, (record["width"], record["height"]))
    summary = f"{len(ours)} for {len(case['detections'])} detections, at {gap:.2f} of the tolerance"
    if not case["bare"]:
        return gap <= 1, summary
    bare_gap = output_gap(besra, folder, case["bare"])
    return gap <= 1 and bare_gap <= OUTPUT_TOLERANCE, f"{summary}; outputs within {bare_gap:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to besra.")
    parser.add_argument("archives", type=Path, nargs="+")
    parser.add_argument("--besra", default="build/release/bin/besra")
    arguments, flags = parser.parse_known_args()
    passed = []
    for archive in arguments.archives:
        with tempfile.TemporaryDirectory() as folder:
            shutil.unpack_archive(archive, folder)
            result, summary = check(Path(folder), [arguments.besra, *flags])
        print(f"{'ok  ' if result else 'FAIL'} {archive.name}: {summary}", flush=True)
        passed.append(result)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
