#!/usr/bin/env python3
"""Times Faster and Mask R-CNN from pixels to results, in Besra and in torchvision, at batch 1.

Each FOLDER is from tests/oracles/families/export_torchvision_large.py. Besra is a process that
takes the model and the picture, and answers each request on a line with a number:
  time   detects once, and gives the milliseconds
  count  detects once, and gives the number of detections
"""

import argparse
import subprocess
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from compare import CONTESTANT, Process, print_cells, take_turn
from PIL import Image
from torchvision.models import detection


class Torchvision:
    """Its own module, in FP16 throughout or under autocast. Its masks stay on the GPU."""

    def __init__(self, folder: Path, autocast: bool, channels_last: bool) -> None:
        state = torch.load(folder / "weights.pt")
        has_masks = any("mask_head" in name for name in state)
        make = detection.maskrcnn_resnet50_fpn if has_masks else detection.fasterrcnn_resnet50_fpn
        self.model: Any = make(weights=None, weights_backbone=None).eval()
        self.model.load_state_dict(state)
        self.dtype = torch.float32 if autocast else torch.float16
        layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model.to("cuda", self.dtype, memory_format=layout)
        self.autocast = autocast
        self.name = ("autocast" if autocast else "FP16") + ", channels-last" * channels_last
        pixels = np.array(Image.open(folder / "picture.png").convert("RGB"))
        self.pixels = torch.from_numpy(pixels).pin_memory()

    def count(self) -> int:
        with torch.inference_mode(), torch.autocast("cuda", enabled=self.autocast):
            image = self.pixels.cuda(non_blocking=True).permute(2, 0, 1).to(self.dtype) / 255
            (found,) = self.model([image])
            on_host = [found[name].cpu() for name in ("boxes", "scores", "labels")]
        return len(on_host[0])

    def time(self) -> float:
        start = time.perf_counter()
        self.count()
        return 1000 * (time.perf_counter() - start)


def race(folder: Path, program: Path, rounds: int) -> None:
    """Neither runtime chooses its kernels, nor is timed, while the other uses the GPU."""
    with ExitStack() as stack:
        command = [str(program), str(folder / "model.onnx"), str(folder / "picture.png")]
        besra = Process(command, stack)
        found = int(besra.ask("count"))
        peers = [Torchvision(folder, a, b) for a in (False, True) for b in (False, True)]
        counts = [peer.count() for peer in peers]
        runs = [lambda: besra.ask("time"), *(peer.time for peer in peers)]
        turns = [[take_turn(run) for run in runs] for _ in range(rounds)]
    besra_ms, *peer_ms = (median(times) for times in zip(*turns, strict=True))
    best = peer_ms.index(min(peer_ms))
    print_cells(
        folder.name,
        f"{besra_ms:.2f}",
        f"{peer_ms[best]:.2f} ({peers[best].name})",
        f"{peer_ms[best] / besra_ms:.2f}",
        f"{found} / {counts[best]}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5, help="the turns that each runtime takes")
    parser.add_argument("--besra", type=Path, default=CONTESTANT.with_name("besra_gpu_detector"))
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    print(f"torchvision {version('torchvision')}, in the fastest of its four settings.\n")
    print_cells("model", "Besra, ms", "torchvision, ms", "speed-up", "detections")
    print_cells("---", *["---:"] * 4)
    for folder in options.folders:
        race(folder, options.besra, options.rounds)


if __name__ == "__main__":
    main()
