"""Besra, an inference engine for object detectors.

    found = besra.Detector("yolo11n.onnx").detect("street.jpg", score=0.4)
    found.boxes, found.scores, found.class_ids

Threads may share any object but a ModelBuilder, and the GIL is released while Besra works.
"""

from . import _native
from ._detections import Detection, Detections, Mask
from ._device import DeviceDetections
from ._errors import Error, ErrorCode
from ._images import Frame, ImageReader, draw, read_image, write_image
from ._info import Compatibility, DetectorInfo, ModelInfo, Statistics, TensorInfo, Timing
from ._manager import Manager
from ._models import ModelBuilder, ModelSource, build_engine, check_compatibility, write_engine
from ._pinned import pinned
from ._runners import Detector, Session
from ._video import Tracker, VideoFrame, VideoReader, VideoStatus, VideoWriter, count_video_streams

__version__: str = _native.version
__all__ = [
    "Compatibility",
    "Detection",
    "Detections",
    "Detector",
    "DetectorInfo",
    "DeviceDetections",
    "Error",
    "ErrorCode",
    "Frame",
    "ImageReader",
    "Manager",
    "Mask",
    "ModelBuilder",
    "ModelInfo",
    "ModelSource",
    "Session",
    "Statistics",
    "TensorInfo",
    "Timing",
    "Tracker",
    "VideoFrame",
    "VideoReader",
    "VideoStatus",
    "VideoWriter",
    "build_engine",
    "check_compatibility",
    "count_video_streams",
    "draw",
    "pinned",
    "read_image",
    "write_engine",
    "write_image",
]
