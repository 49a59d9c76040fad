"""What the oracles of the importers share: `besra run`, and a tally of comparisons."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BESRA = os.environ.get(
    "BESRA", str(Path(__file__).resolve().parents[2] / "build/release/bin/besra")
)
failures = []


def run(model, *arrays):
    with tempfile.TemporaryDirectory() as folder:
        command = [BESRA, "run", str(model), "--output-dir", folder]
        for index, array in enumerate(arrays):
            np.save(f"{folder}/x{index}.npy", array)
            command += ["--input", f"{folder}/x{index}.npy"]
        lines = subprocess.check_output(command, text=True).splitlines()
        return {line.split("  ")[1]: np.load(line.split("  ")[0]) for line in lines}


def verdict(name, passed, figure):
    print("ok  " if passed else "FAIL", name, figure, flush=True)
    if not passed:
        failures.append(name)


def compare(name, actual, expected, tolerance=1e-4):
    """The tolerance is relative, in the L2 norm."""
    if actual.shape != expected.shape:
        return verdict(name, False, f"has the shape {actual.shape}, not {expected.shape}")
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return verdict(name, error <= tolerance, f"{error:.1e}")


def finish():
    sys.exit(f"{len(failures)} comparisons failed" if failures else 0)
