"""What a model takes and gives, and how long it takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# NumPy's names, in the order of the library's enumeration.
DTYPES = (
    "float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "uint16",
    "int32", "uint32", "int64", "uint64", "bool",
)  # fmt: skip


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """-1 marks an extent that is not fixed."""


@dataclass(frozen=True)
class DetectorInfo:
    family: str
    input_size: tuple[int, int]
    """Width and height; zeros where they follow each image."""
    stride: int
    max_batch: int
    max_detections: int
    top_k: int
    has_nms: bool = False
    levels: tuple[float, float] | None = None
    """What picture files are read with."""
    takes_prompts: bool = False
    """Its classes are those that `prompt` names."""
    keypoint_count: int = 0
    has_masks: bool = False
    has_rotated_boxes: bool = False


@dataclass(frozen=True)
class ModelInfo:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    detector: DetectorInfo | None
    """None where the head cannot be told."""
    labels: list[str]
    allowed_batches: list[tuple[int, int]]
    """The least and the most of each range. No ranges means all that the network takes."""
    allowed_sizes: list[tuple[tuple[int, int], tuple[int, int]]]


@dataclass(frozen=True)
class Timing:
    """Milliseconds."""

    mean: float
    median: float
    p90: float
    p99: float


@dataclass(frozen=True)
class Statistics:
    """Over the latest 1000 calls, without those that met a new shape or batch."""

    calls: int
    preprocess: Timing
    network: Timing
    postprocess: Timing
    total: Timing


@dataclass(frozen=True)
class Compatibility:
    runs: bool
    reason: str
    """Why not."""
    plugin_operators: list[str]
    has_slow_layers: bool
    head_problem: str
    """Why it gives bare tensors only. Empty where its head is known."""


def model_info(native: dict[str, Any]) -> ModelInfo:
    inputs, outputs = (
        [TensorInfo(name, DTYPES[dtype], tuple(shape)) for name, dtype, shape in native[side]]
        for side in ("inputs", "outputs")
    )
    detector = DetectorInfo(*native["detector"]) if "detector" in native else None
    return ModelInfo(
        inputs, outputs, detector, native["labels"], native["batches"], native["sizes"]
    )
