"""Runs `besra detect` on the cases that the exporters wrote, with no flag but their prompts.

The detections of each side must have a partner on the other. See docs/models.md.
"""

import argparse
import itertools
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Detection = dict[str, Any]
Size = tuple[int, int]

SCORE_TOLERANCE = 0.02
PIXEL_TOLERANCE = 1.0  # Or 1% of the box's longer side, if that is more.
ANGLE_TOLERANCE = 0.05
MASK_IOU = 0.9
# Resizers round differently by one grey level, so that NMS now and then keeps a neighbouring box.
UNMATCHED_SHARE = 0.1


def coordinates(found: Detection, width: int, height: int) -> list[float]:
    points = [*found["box"], *(v for point in found.get("keypoints", []) for v in point[:2])]
    limits = itertools.cycle([width, height])
    return [min(max(v, 0), next(limits)) for v in points] + found.get("rotated", [])[:4]


def mask_pixels(found: Detection) -> set[int]:
    ends = list(itertools.accumulate(found.get("mask", {}).get("counts", [])))
    return {i for run in zip(ends[::2], ends[1::2], strict=False) for i in range(*run)}


def agree(a: Detection, b: Detection, width: int, height: int) -> bool:
    if a["class_id"] != b["class_id"] or abs(a["score"] - b["score"]) > SCORE_TOLERANCE:
        return False
    p, q = coordinates(a, width, height), coordinates(b, width, height)
    tolerance = max(PIXEL_TOLERANCE, 0.01 * max(p[2] - p[0], p[3] - p[1]))
    if len(p) != len(q) or any(abs(u - v) > tolerance for u, v in zip(p, q, strict=True)):
        return False
    points = zip(a.get("keypoints", []), b.get("keypoints", []), strict=True)
    if any(
        abs(u - v) > SCORE_TOLERANCE for s, t in points for u, v in zip(s[2:], t[2:], strict=False)
    ):
        return False
    mask_a, mask_b = mask_pixels(a), mask_pixels(b)
    if len(mask_a & mask_b) < MASK_IOU * len(mask_a | mask_b):
        return False
    turn = a.get("rotated", [0])[-1] - b.get("rotated", [0])[-1]
    return abs(math.remainder(turn, math.pi)) <= ANGLE_TOLERANCE


def unmatched(ours: list[Detection], theirs: list[Detection], size: Size) -> list[Detection]:
    """Those of `ours` that are left when each takes one of `theirs` that agrees with it."""
    free, left = list(theirs), []
    for one in ours:
        partner = next((other for other in free if agree(one, other, *size)), None)
        if partner is None:
            left.append(one)
        else:
            free.remove(partner)
    return left


def unpack(stored: Path, work: Path) -> None:
    """A stored case is an archive, and shares its picture with the others."""
    shutil.unpack_archive(stored, work)
    name = json.loads((work / "expected.json").read_text())["picture"]
    shutil.copy(stored.parent / name, work / "picture.png")


def check(folder: Path, besra: str, extra_flags: list[str]) -> tuple[bool, str]:
    case = json.loads((folder / "expected.json").read_text())
    expected = case["detections"]
    model = str(folder / "model.onnx")
    command = [besra, "detect", model, str(folder / "picture.png"), "--format", "jsonl"]
    text_flags = [f"--prompt={prompt}" for prompt in case.get("prompts", [])]
    if "text_model" in case:
        text_flags += ["--text-model", str(folder / case["text_model"])]
    command += [*case.get("flags", []), *text_flags, *extra_flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return False, f"status {result.returncode}: {result.stderr.strip()}"
    record = json.loads(result.stdout)
    actual = record["detections"]
    size = (record["width"], record["height"])
    # A score this near the threshold may fall on either side of it.
    near = min(SCORE_TOLERANCE, 0.1 * case["threshold"])
    missing, surplus = (
        [one for one in unmatched(*sides, size) if abs(one["score"] - case["threshold"]) > near]
        for sides in ((expected, actual), (actual, expected))
    )
    summary = f"{len(missing)} of {len(expected)} missing, {len(surplus)} of {len(actual)} surplus"
    described = subprocess.run(
        [besra, "inspect", model, *text_flags], capture_output=True, text=True, check=True
    )
    if case["family"] not in re.findall(r"[\w-]+", described.stdout.replace(model, "")):
        return False, f"not recognised as {case['family']}; {summary}"
    return max(len(missing), len(surplus)) <= UNMATCHED_SHARE * len(expected), summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to besra detect.")
    parser.add_argument("cases", type=Path, nargs="+", help="folders, or stored archives")
    parser.add_argument("--besra", default="build/release/bin/besra")
    arguments, extra_flags = parser.parse_known_args()
    failures = 0
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as work:
            if case.is_file():
                unpack(case, Path(work))
            folder = Path(work) if case.is_file() else case
            passed, summary = check(folder, arguments.besra, extra_flags)
        print(f"{'ok  ' if passed else 'FAIL'} {case.name}: {summary}", flush=True)
        failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
