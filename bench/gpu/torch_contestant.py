"""PyTorch's side of compare.py, which describes the arguments and the requests."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch_graph import place, to_torch


def fold_shapes(model_path: str, batch: int, folder: Path) -> onnx.GraphProto:
    """ONNX Runtime's basic optimisations turn the arithmetic on a fixed shape into constants."""
    model = onnx.load(model_path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
    model.graph.ClearField("value_info")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "folded.onnx").graph


class Contestant:
    def __init__(self, module: Any, images: Any, folder: Path, is_one_graph: bool = True) -> None:
        self.folder = folder
        self.module = module
        self.is_one_graph = is_one_graph
        self.images = place(images, "cuda", torch.float16)
        self.graph = torch.cuda.CUDAGraph()
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def run(self) -> float:
        """The first run has cuDNN time its algorithms, or compiles."""
        self.module(self.images)
        torch.cuda.synchronize()
        return 0

    def compile(self) -> float:
        self.module = torch.compile(self.module, dynamic=False, fullgraph=self.is_one_graph)
        return self.run()

    def capture(self) -> float:
        self.run()
        with torch.cuda.graph(self.graph):
            outputs = self.module(self.images)
        self.outputs = (outputs,) if torch.is_tensor(outputs) else outputs
        return 0

    def time(self) -> float:
        start, stop = self.events
        start.record()
        self.graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop))

    def save(self) -> float:
        for index, output in enumerate(self.outputs):
            np.save(self.folder / f"torch-{index}.npy", output[-1].float().cpu().numpy())
        return len(self.outputs)


def serve(contestant: Contestant, **more: Callable[[], float]) -> None:
    torch.backends.cudnn.benchmark = True
    requests: dict[str, Callable[[], float]] = {
        "run": contestant.run,
        "compile": contestant.compile,
        "capture": contestant.capture,
        "time": contestant.time,
        "save": contestant.save,
        **more,
    }
    for request in sys.stdin:
        print(requests[request.strip()](), flush=True)


def main() -> None:
    torch.set_grad_enabled(False)
    model_path, batch, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    module = to_torch(fold_shapes(model_path, batch, folder), "cuda", torch.float16)
    serve(Contestant(module, np.load(folder / "input.npy").repeat(batch, 0), folder))


if __name__ == "__main__":
    main()
