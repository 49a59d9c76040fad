"""Compares Besra's calibrated scores with those of TFLite's Task Library.

    python tflite_scores.py

Needs tflite-support 0.4.4, NumPy 1 and pillow. The models are tiny, and take their scores from the
picture's pixels.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from bare_run import BESRA, compare, finish
from flatbuffers import flexbuffers
from PIL import Image
from tflite_support import metadata_schema_py_generated as described
from tflite_support import schema_py_generated as schema
from tflite_support.metadata_writers import image_classifier, metadata_info, object_detector
from tflite_support.task import core, processor, vision

SIDE = 4
BOXES = SIDE * SIDE
CLASSES = 3
CURVES = ["0.9,2,1", "", "0.8,1.5,0.2,0.5"]
THRESHOLD = 0.15
RESHAPE, CUSTOM, GATHER, MEAN = 22, 32, 36, 40


class Graph:
    def __init__(self) -> None:
        self.model = schema.ModelT()
        self.graph = schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs = [self.tensor([1, SIDE, SIDE, 3])]

    def tensor(self, shape: list[int], content: np.ndarray | None = None) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.name = shape, f"tensor:{len(self.graph.tensors)}"
        if content is not None:
            tensor.type = 2 if content.dtype == np.int32 else 0
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(content.tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values: object, dtype: type) -> int:
        array = np.array(values, dtype)
        return self.tensor(list(array.shape), array)

    def add(self, code: int, inputs: list[int], shapes: list[list[int]]) -> schema.OperatorT:
        kind, operator = schema.OperatorCodeT(), schema.OperatorT()
        kind.builtinCode = kind.deprecatedBuiltinCode = code
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), inputs
        operator.outputs = self.graph.outputs = [self.tensor(shape) for shape in shapes]
        self.model.operatorCodes.append(kind)
        self.graph.operators.append(operator)
        return operator

    def finish(self) -> bytearray:
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return builder.Output()


def classifier() -> bytearray:
    graph = Graph()
    mean = graph.add(MEAN, [0, graph.constant([1, 2], np.int32)], [[1, CLASSES]])
    mean.builtinOptionsType = schema.BuiltinOptions.ReducerOptions
    mean.builtinOptions = schema.ReducerOptionsT()
    return graph.finish()


def detector(regular: bool) -> bytearray:
    graph = Graph()
    shape = [1, BOXES, CLASSES]
    scores = graph.add(RESHAPE, [0, graph.constant(shape, np.int32)], [shape]).outputs[0]
    # The offsets are the pixels too, so that they are no constant.
    picks = graph.constant([0, 1, 2, 0], np.int32)
    gather = graph.add(GATHER, [scores, picks], [[1, BOXES, 4]])
    gather.builtinOptionsType = schema.BuiltinOptions.GatherOptions
    gather.builtinOptions = schema.GatherOptionsT()
    gather.builtinOptions.axis = 2
    centres = np.random.default_rng(2).uniform(0.3, 0.7, (BOXES, 2))
    anchors = graph.constant(np.hstack([centres, np.full((BOXES, 2), 0.3)]), np.float32)
    outputs = [[1, 10, 4], [1, 10], [1, 10], [1]]
    last = graph.add(CUSTOM, [gather.outputs[0], scores, anchors], outputs)
    graph.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": CLASSES,
               "use_regular_nms": regular, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.4,
               **{f"{axis}_scale": 10.0 for axis in "yxhw"}}  # fmt: skip
    last.customOptions = list(flexbuffers.Dumps(options))
    return graph.finish()


def check(kind: str, transform: str, folder: Path) -> None:
    (folder / "labels.txt").write_text("a\nb\nc")
    (folder / "curves.txt").write_text("\n".join(CURVES))
    code = getattr(described.ScoreTransformationType, transform)
    calibration = metadata_info.ScoreCalibrationMd(code, 0.2, str(folder / "curves.txt"))
    classifies = kind == "classifier"
    writer = (image_classifier if classifies else object_detector).MetadataWriter
    bare = classifier() if classifies else detector(kind == "regular detector")
    model = folder / "model.tflite"
    labels = [str(folder / "labels.txt")]
    model.write_bytes(writer.create_for_inference(bare, [0], [255], labels, calibration).populate())
    pixels = np.random.default_rng(1).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(folder / "image.png")

    base = core.BaseOptions(file_name=str(model))
    image = vision.TensorImage.create_from_array(pixels)
    if classifies:
        rules = processor.ClassificationOptions(score_threshold=THRESHOLD)
        options = vision.ImageClassifierOptions(base, rules)
        task = vision.ImageClassifier.create_from_options(options)
        found = task.classify(image).classifications[0].categories
    else:
        rules = processor.DetectionOptions(score_threshold=THRESHOLD)
        task = vision.ObjectDetector.create_from_options(vision.ObjectDetectorOptions(base, rules))
        found = [detection.categories[0] for detection in task.detect(image).detections]
    expected = sorted((one.index, one.score) for one in found)
    command = [BESRA, "detect", model, folder / "image.png", "--format", "jsonl"]
    record = json.loads(subprocess.check_output([*command, "--score", str(THRESHOLD)]))
    actual = sorted((one["class_id"], one["score"]) for one in record["detections"])
    compare(f"{kind}, {transform}, {len(expected)} results", np.array(actual), np.array(expected))


if __name__ == "__main__":
    for name in ("classifier", "detector", "regular detector"):
        for function in ("IDENTITY", "LOG", "INVERSE_LOGISTIC"):
            with tempfile.TemporaryDirectory() as place:
                check(name, function, Path(place))
    finish()
