"""Runs every node case of the installed onnx release through Besra.

    python tests/oracles/node_cases.py [--build build/release] [--keep FOLDER]

A case must pass on the reference and the CPU back end, or be refused for a limit that
docs/operators.md states.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


def write_tensors(folder: Path, role: str, values: Sequence[object]) -> None:
    """Sequences and optionals are left out: Besra refuses such a model before it needs them."""
    for index, value in enumerate(values):
        if isinstance(value, np.ndarray | np.generic):
            value = onnx.numpy_helper.from_array(np.asarray(value))
        if isinstance(value, onnx.TensorProto):
            onnx.save_tensor(value, folder / f"{role}_{index}.pb")


def write_cases(root: Path) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = collect_testcases()
    for case in cases:
        assert case.model and case.data_sets
        data = root / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.parent / "model.onnx")
        inputs, outputs = case.data_sets[0]
        write_tensors(data, "input", inputs)
        write_tensors(data, "output", outputs)
    return len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--keep", type=Path, help="write the cases here, and leave them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = arguments.keep or Path(temporary)
        print(f"onnx {onnx.__version__} has {write_cases(root)} node cases", flush=True)
        return subprocess.call(
            [arguments.build / "test-bin/lower_test", "--gtest_filter=*OfTheCurrentRelease"],
            env=os.environ | {"BESRA_NODE_CASES": str(root)},
        )


if __name__ == "__main__":
    sys.exit(main())
