"""PyTorch's side of compare.py, which describes the arguments and the requests.

Two more arguments follow: the mode of torch.compile, and the file of a GpuLock.
"""

import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from gpu_lock import GpuLock
from torch_graph import place, to_torch


def fold_shapes(model_path: str, batch: int, folder: Path) -> onnx.GraphProto:
    """ONNX Runtime's basic optimisations turn the arithmetic on a fixed shape into constants."""
    model = onnx.load(model_path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
    model.graph.ClearField("value_info")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "folded.onnx").graph


def time_kernels_in_turns(lock: GpuLock) -> None:
    """Inductor times kernels as it compiles, and cuDNN times its algorithms in a convolution's
    first call. Only those steps take the lock, so that processes compile side by side."""

    def in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if lock.is_held:
                return function(*arguments, **keywords)
            with lock.held():
                result = function(*arguments, **keywords)
                torch.cuda.synchronize()
                return result

        return wrapper

    import_module("torch._inductor.compile_fx")  # It registers the external kernels.
    kernels = import_module("torch._inductor.select_algorithm").extern_kernels
    kernels.convolution = in_turn(kernels.convolution)
    benchmarker = import_module("torch._inductor.runtime.benchmarking").benchmarker
    benchmarker.benchmark = in_turn(benchmarker.benchmark)


def load_cudnn() -> None:
    """That takes a second or two, which the lock need not be held for."""
    ones = place(np.ones((8, 8, 3, 3), np.float32), "cuda", torch.float16)
    torch.conv2d(ones, ones)


class Contestant:
    def __init__(self, module: Any, images: Any, folder: Path, is_one_graph: bool = True) -> None:
        self.folder = folder
        self.module = module
        self.is_one_graph = is_one_graph
        self.images = place(images, "cuda", torch.float16)
        self.graph = torch.cuda.CUDAGraph()
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def run(self) -> float:
        self.module(self.images)
        torch.cuda.synchronize()
        return 0

    def compile(self, mode: str = "default") -> float:
        self.module = torch.compile(
            self.module, dynamic=False, fullgraph=self.is_one_graph, mode=mode
        )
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
        "compile": contestant.compile,
        "capture": contestant.capture,
        "time": contestant.time,
        "save": contestant.save,
        **more,
    }
    # Compilers print too, so the answers get the standard output to themselves.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for request in sys.stdin:
            print(requests[request.strip()](), file=answers, flush=True)


def main() -> None:
    torch.set_grad_enabled(False)
    model_path, batch, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    mode, lock = sys.argv[4], GpuLock(Path(sys.argv[5]))
    module = to_torch(fold_shapes(model_path, batch, folder), "cuda", torch.float16)
    contestant = Contestant(module, np.load(folder / "input.npy").repeat(batch, 0), folder)
    time_kernels_in_turns(lock)
    load_cudnn()

    def prepare() -> float:
        contestant.compile(mode)
        with lock.held():
            return contestant.capture()

    serve(contestant, prepare=prepare)


if __name__ == "__main__":
    main()
