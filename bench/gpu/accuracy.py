"""How far FP16 outputs are from ONNX Runtime's in FP32, and how far they may be."""

from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

MOST_RELATIVE_ERROR = 1e-2
PRODUCTS = ("Conv", "Gemm", "MatMul")


def relative_error(got: Any, want: Any) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def typical_row_error(got: Any, want: Any) -> float:
    """In FP16 a top-k picks rows in another order, and some other rows."""
    return median(min(relative_error(other, row) for other in got) for row in want)


def noise_for(model: onnx.ModelProto) -> Any:
    axes = model.graph.input[0].type.tensor_type.shape.dim
    return np.random.default_rng(1).random((1, *(axis.dim_value for axis in axes[1:])), np.float32)


def outputs_of(model: onnx.ModelProto, image: Any) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return [output[0] for output in session.run(None, {model.graph.input[0].name: image})]


def round_operands(model: onnx.ModelProto) -> None:
    """Rounds what each product multiplies to FP16's 11 bits, as any FP16 runtime must. This is
    Veltkamp's splitting, since ONNX Runtime may drop a pair of casts."""
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.array(2**13 + 1, np.float32), "splitter"))
    nodes = []
    for index, node in enumerate(graph.node):
        for place, name in enumerate(node.input[:2] if node.op_type in PRODUCTS else []):
            scaled, excess, rounded = (f"rounding {index} {place} {step}" for step in range(3))
            nodes.append(helper.make_node("Mul", [name, "splitter"], [scaled]))
            nodes.append(helper.make_node("Sub", [scaled, name], [excess]))
            nodes.append(helper.make_node("Sub", [scaled, excess], [rounded]))
            node.input[place] = rounded
        nodes.append(node)
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )


class Oracle:
    """A top-k can magnify rounding past the usual limit. The limit of such a network is twice the
    error that rounding alone gives ONNX Runtime, so it depends on no contestant."""

    def __init__(self, path: str) -> None:
        model = onnx.load(path)
        image = noise_for(model)
        self.expected = outputs_of(model, image)
        self.has_top_k = any(node.op_type == "TopK" for node in model.graph.node)
        self.limit = MOST_RELATIVE_ERROR
        if self.has_top_k:
            round_operands(model)
            self.limit = max(self.limit, 2 * self.error(outputs_of(model, image)))

    def error(self, outputs: list[Any]) -> float:
        """The worst relative L2 error of an output."""
        measure = typical_row_error if self.has_top_k else relative_error
        return float(np.max([measure(*pair) for pair in zip(outputs, self.expected, strict=True)]))
