"""A peer's side of compare.py, which describes the arguments and the requests."""

import importlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from glue import Array, detect, detect_two_stage

Network = Callable[[Array], list[Array]]


def load_openvino(openvino: Any, model: str, threads: int, shape: tuple[int, ...]) -> Network:
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(shape))
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda x: list(request.infer([x], share_inputs=True, share_outputs=True).values())


def load_onnxruntime(onnxruntime: Any, model: str, threads: int, _: tuple[int, ...]) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


class Peer:
    def __init__(self, name: str, model: str, threads: int, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self.input = np.load(folder / "input.npy")
        self.photo = np.asarray(cv2.imread(str(folder / "photo.png")))
        cv2.setNumThreads(threads)
        module = importlib.import_module(name)
        load = {"openvino": load_openvino, "onnxruntime": load_onnxruntime}[name]
        self.load = partial(load, module, model, threads, self.input.shape)
        self.network: Network | None = None
        self.outputs: list[Array] = []
        self.found: Array = np.empty((0, 4))

    def answer(self, request: str) -> float:
        if request == "ready":
            return 0
        if request == "count":
            return int((self.found[:, 2:] > self.found[:, :2]).all(axis=1).sum())
        if request == "save":
            for index, output in enumerate(self.outputs):
                np.save(self.folder / f"{self.name}-{index}.npy", output)
            return len(self.outputs)
        start = time.perf_counter()
        self.network = self.network or self.load()
        if request == "network":
            self.outputs = self.network(self.input)
        elif request == "two-stage":
            self.found, _ = detect_two_stage(self.network, self.photo, self.input.shape)
        else:
            self.found = detect(self.network, self.photo, self.input.shape)
        return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    peer = Peer(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
    for line in sys.stdin:
        print(peer.answer(line.strip()), flush=True)
