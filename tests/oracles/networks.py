"""Compares `besra run` with ONNX Runtime on ONNX models, at batch 1 and 2.

    python tests/oracles/networks.py --images A.jpg B.jpg -- MODEL.onnx...

Each output must be within 1e-3 of ONNX Runtime's in relative L2 norm, and each score within 0.002.

Near-equal scores may swap places in a top-k, or fall off its end. So there each of the first third
of ONNX Runtime's rows is compared with the nearest of Besra's.

A quantised model rounds after every layer, which enlarges the smallest difference, so no bound on
its tensors means much. It is skipped, with its errors shown beside those of ONNX Runtime from
itself with its optimiser off. The node cases and its detections judge it.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from PIL import Image

Array = NDArray[Any]
Feed = dict[str, Array]

TOLERANCE = 1e-3
SCORE_TOLERANCE = 0.002
OPEN_SIDE = 320  # For a height or width that the model leaves open.
DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(bool)": np.bool_,
}


def picture(path: Path, shape: list[int]) -> Array:
    """The photo from 0 to 255, as [C,H,W] or [H,W,C]."""
    channels_first = shape[0] <= 3
    channels, height, width = shape if channels_first else (shape[2], *shape[:2])
    pixels = np.asarray(Image.open(path).convert("RGB").resize((width, height)))[..., :channels]
    return pixels.transpose(2, 0, 1) if channels_first else pixels


def make_feed(session: onnxruntime.InferenceSession, photo: Path, scale: float) -> Feed:
    """The inputs for one image. Side inputs, such as sizes and scale factors, are ones."""
    feed: Feed = {}
    for info in session.get_inputs():
        open_extents = {4: [1, 3, OPEN_SIDE, OPEN_SIDE], 3: [3, OPEN_SIDE, OPEN_SIDE]}
        defaults = open_extents.get(len(info.shape), [1] * len(info.shape))
        shape = [n if isinstance(n, int) else d for n, d in zip(info.shape, defaults, strict=True)]
        dtype = DTYPES[info.type]
        values: Array = np.ones(shape)
        if len(shape) >= 3 and dtype in (np.float32, np.float16, np.uint8):
            values = values * picture(photo, shape[-3:]) * (1 if dtype == np.uint8 else scale)
        feed[info.name] = values.astype(dtype)
    return feed


def run_besra(command: list[str], feed: Feed, count: int) -> list[Array]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--output-dir", folder]
        for index, (name, values) in enumerate(feed.items()):
            np.save(f"{folder}/input{index}.npy", values)
            flags += ["--input", f"{name}={folder}/input{index}.npy"]
        subprocess.run(command + flags, check=True, stdout=subprocess.DEVNULL)
        return [np.load(f"{folder}/{index}.npy") for index in range(count)]


def distance(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return np.inf
    a, e = actual.astype(np.float64), expected.astype(np.float64)
    difference = np.linalg.norm(np.where(a == e, 0, a - e))
    return float(np.nan_to_num(difference / (np.linalg.norm(e[np.isfinite(e)]) or 1), nan=np.inf))


def matched_rows(actual: list[Array], expected: list[Array]) -> tuple[list[Array], list[Array]]:
    """Pairs the rows of outputs that all have the shape [images, rows, ...] or [rows, ...]."""
    if min(output.ndim for output in expected) == 1:
        actual, expected = [a[None] for a in actual], [e[None] for e in expected]
    images, rows = expected[0].shape[:2]
    ours, theirs = (
        np.concatenate([output.reshape(images, rows, -1) for output in outputs], axis=2)
        for outputs in (actual, expected)
    )
    differences = (theirs[:, : rows // 3, None] - ours[:, None]) / (theirs.std(axis=(0, 1)) + 1e-9)
    nearest = np.abs(differences).sum(axis=3).argmin(axis=2)
    image = np.arange(images)[:, None]
    return [a[image, nearest] for a in actual], [e[:, : rows // 3] for e in expected]


def score_distance(actual: Array, expected: Array) -> float:
    """Scores are the channels or columns that lie wholly between 0 and 1."""
    if actual.shape != expected.shape or expected.dtype.kind != "f" or expected.ndim < 2:
        return 0
    inside = (expected >= 0) & (expected <= 1)
    axes = set(range(expected.ndim))
    scores = np.zeros(expected.shape, bool)
    for axis in (1, expected.ndim - 1):
        scores |= inside.all(axis=tuple(axes - {axis}), keepdims=True)
    return float(np.abs(actual - expected)[scores].max(initial=0))


def errors(actual: list[Array], expected: list[Array], ranked: bool) -> Array:
    """The worst relative error of an output, and the worst error of a score."""
    if ranked and [a.shape for a in actual] == [e.shape for e in expected]:
        actual, expected = matched_rows(actual, expected)
    pairs = zip(actual, expected, strict=True)
    result: Array = np.max([(distance(a, e), score_distance(a, e)) for a, e in pairs], axis=0)
    return result


def run_peer(session: onnxruntime.InferenceSession, feeds: list[Feed]) -> list[Array]:
    """ONNX Runtime takes a batch only where the model leaves its size open."""
    if not isinstance(session.get_inputs()[0].shape[0], int):
        feeds = [joined(feeds)]
    results = [session.run(None, feed) for feed in feeds]
    if len(results) == 1:
        return list(results[0])
    return [np.concatenate(list(map(np.atleast_1d, parts))) for parts in zip(*results, strict=True)]


def joined(feeds: list[Feed]) -> Feed:
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


def open_peer(model: Path, optimizes: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def check(model: Path, arguments: argparse.Namespace) -> Iterator[tuple[bool | None, str]]:
    operators = {node.op_type for node in onnx.load(model, load_external_data=False).graph.node}
    ranked = "TopK" in operators and "NonMaxSuppression" not in operators
    quantized = any("QuantizeLinear" in name for name in operators)
    session = open_peer(model)
    command = [arguments.besra, "run", str(model), *arguments.flags.split()]
    has_batch = len(session.get_inputs()[0].shape) == 4
    for batch in (1, 2) if has_batch else (1,):
        feeds = [make_feed(session, photo, arguments.scale) for photo in arguments.images[:batch]]
        try:
            expected = run_peer(session, feeds)
        except (Fail, InvalidArgument, RuntimeException):
            if batch == 1:
                raise
            yield None, f"batch {batch}: skipped, ONNX Runtime cannot run it"
            continue
        error = errors(run_besra(command, joined(feeds), len(expected)), expected, ranked)
        allowed = np.array([TOLERANCE, SCORE_TOLERANCE])
        report = f"batch {batch}: {error[0]:.1e}, scores {error[1]:.1e}"
        if quantized:
            own = errors(run_peer(open_peer(model, optimizes=False), feeds), expected, ranked)
            yield None, f"{report} (from itself {own[0]:.1e}, {own[1]:.1e})"
        else:
            yield bool((error <= allowed).all()), report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--images", type=Path, nargs=2, required=True)
    parser.add_argument("--scale", type=float, default=1 / 255, help="multiplies the pixels")
    parser.add_argument("--besra", default="build/release/bin/besra")
    parser.add_argument("--flags", default="", help="for besra run, as --flags='--device cuda'")
    arguments = parser.parse_args()
    failures = 0
    for model in arguments.models:
        try:
            results = list(check(model, arguments))
        except subprocess.CalledProcessError as error:
            results = [(False, f"besra ended with status {error.returncode}")]
        verdicts = [ok for ok, _ in results if ok is not None]
        failures += not all(verdicts)
        word = "skipped" if not verdicts else "ok" if all(verdicts) else "FAILED"
        details = "  ".join(text for _, text in results)
        print(f"{word:7}  {model}  {details}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
