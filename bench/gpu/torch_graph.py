"""An ONNX graph of fixed shapes as a PyTorch module, in channels-last layout."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional


class Layer:
    """A node's operands: `tensor` for those that are computed with, `values` for parameters."""

    def __init__(self, node: onnx.NodeProto, tensor: Callable[[str], Any], constants: Any) -> None:
        self.names = list(node.input)
        self.attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self.lookup = tensor
        self.constants = constants

    def has(self, index: int) -> bool:
        return index < len(self.names) and self.names[index] != ""

    def tensor(self, index: int = 0) -> Any:
        return self.lookup(self.names[index]) if self.has(index) else None

    def tensors(self) -> list[Any]:
        return [self.lookup(name) for name in self.names]

    def values(self, index: int) -> Any:
        return self.constants[self.names[index]].tolist()

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)


def padded(x: Any, pads: list[int]) -> Any:
    """ONNX lists all starts and then all ends; PyTorch goes axis by axis, from the last."""
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    return functional.pad(x, [side for pair in reversed(pairs) for side in pair])


def convolve(n: Layer) -> Any:
    x, pads = n.tensor(), n.get("pads", [0] * 4)
    if pads[:2] != pads[2:]:
        x, pads = padded(x, pads), [0] * 4
    window = n.get("strides", 1), pads[:2], n.get("dilations", 1)
    return torch.conv2d(x, n.tensor(1), n.tensor(2), *window, n.get("group", 1))


def gather(n: Layer) -> Any:
    indices = n.values(1) if n.names[1] in n.constants else n.tensor(1)
    return operator.getitem(n.tensor(), (*[slice(None)] * n.get("axis", 0), indices))


def multiply_and_add(n: Layer) -> Any:
    if n.get("transB"):
        return functional.linear(*n.tensors())
    return torch.addmm(n.tensor(2), n.tensor(), n.tensor(1))


def cut(n: Layer) -> Any:
    steps = n.values(4) if n.has(4) else [1] * len(n.values(1))
    result = n.tensor()
    for *bounds, axis in zip(n.values(1), n.values(2), steps, n.values(3), strict=True):
        result = torch.ops.aten.slice.Tensor(result, axis, *bounds)
    return result


def reshape(n: Layer) -> Any:
    x = n.tensor()
    return x.reshape([extent or x.size(axis) for axis, extent in enumerate(n.values(1))])


def resize(n: Layer) -> Any:
    target = {"size": n.values(3)[2:]} if n.has(3) else {"scale_factor": n.values(2)[2:]}
    return functional.interpolate(n.tensor(), **target)


def directly(function: Callable[..., Any]) -> Callable[[Layer], Any]:
    return lambda n: function(*n.tensors())


# Only the common form of each operator: compare.py checks the outputs against ONNX Runtime's.
OPERATORS: dict[str, Callable[[Layer], Any]] = {
    "Add": directly(operator.add),
    "Clip": lambda n: n.tensor().clamp(n.values(1), n.values(2) if n.has(2) else None),
    "Concat": lambda n: torch.cat(n.tensors(), n.get("axis")),
    "Conv": convolve,
    "Div": directly(operator.truediv),
    "Erf": directly(torch.erf),
    "Flatten": lambda n: n.tensor().flatten(n.get("axis", 1)).flatten(0, n.get("axis", 1) - 1),
    "Gather": gather,
    "Gemm": multiply_and_add,
    "GlobalAveragePool": lambda n: n.tensor().mean((2, 3), keepdim=True),
    "GridSample": lambda n: functional.grid_sample(*n.tensors(), align_corners=False),
    "LayerNormalization": lambda n: functional.layer_norm(
        n.tensor(), n.constants[n.names[1]].shape, n.tensor(1), n.tensor(2), n.get("epsilon")
    ),
    "Log": directly(torch.log),
    "MatMul": directly(operator.matmul),
    "MaxPool": lambda n: functional.max_pool2d(
        n.tensor(), n.get("kernel_shape"), n.get("strides", 1), n.get("pads", [0] * 4)[:2]
    ),
    "Mul": directly(operator.mul),
    "Pad": lambda n: padded(n.tensor(), n.values(1)),
    "ReduceMax": lambda n: n.tensor().amax(n.get("axes"), bool(n.get("keepdims", 1))),
    "ReduceSum": lambda n: n.tensor().sum(n.values(1), bool(n.get("keepdims", 1))),
    "Relu": directly(torch.relu),
    "Reshape": reshape,
    "Resize": resize,
    "Sigmoid": directly(torch.sigmoid),
    "Slice": cut,
    "Softmax": lambda n: n.tensor().softmax(n.get("axis", -1)),
    "Split": lambda n: n.tensor().split(n.values(1), n.get("axis", 0)),
    "Squeeze": lambda n: n.tensor().squeeze(n.values(1)),
    "Sub": directly(operator.sub),
    "TopK": lambda n: n.tensor().topk(*n.values(1), n.get("axis", -1)),
    "Transpose": lambda n: n.tensor().permute(n.get("perm")),
    "Unsqueeze": lambda n: reduce(torch.unsqueeze, sorted(n.values(1)), n.tensor()),
}


def place(array: Any, device: str, dtype: Any) -> Any:
    tensor = torch.tensor(array, device=device, dtype=dtype if array.dtype.kind == "f" else None)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def to_torch(graph: onnx.GraphProto, device: str, dtype: Any) -> Any:
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}

    def forward(image: Any) -> list[Any]:
        known = {graph.input[0].name: image}

        def tensor(name: str) -> Any:
            if name not in known:
                known[name] = place(constants[name], device, dtype)
            return known[name]

        for node in graph.node:
            result = OPERATORS[node.op_type](Layer(node, tensor, constants))
            for index, name in enumerate(node.output):
                known[name] = result[index] if node.op_type in ("Split", "TopK") else result
        return [known[output.name] for output in graph.output]

    return torch.fx.symbolic_trace(forward)
