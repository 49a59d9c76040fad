"""The least time that an H100 needs for a graph's products in FP16, taken one at a time."""

from math import prod

import onnx

# What a large matrix product and a copy reach on an H100 80GB HBM3.
FLOPS_A_SECOND = 798e12
BYTES_A_SECOND = 3.0e12
BYTES_AN_ELEMENT = 2


def roofline_ms(model: onnx.ModelProto) -> float:
    """Each product takes the longer of its arithmetic and of moving its operands and its result.
    All other layers are free. The model's shapes must be fixed."""
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {weight.name: list(weight.dims) for weight in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [axis.dim_value for axis in value.type.tensor_type.shape.dim]

    seconds = 0.0
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            left, right, result = (shapes[name] for name in (*node.input[:2], node.output[0]))
            depth = prod(right[1:]) if node.op_type == "Conv" else left[-1]
            moved = BYTES_AN_ELEMENT * (prod(left) + prod(right) + prod(result))
            seconds += max(2 * depth * prod(result) / FLOPS_A_SECOND, moved / BYTES_A_SECOND)
    return 1000 * seconds
