#!/usr/bin/env python3
"""Times transformer and hybrid networks beside OpenVINO and ONNX Runtime, as compare.py does.

The networks are those of ../transformers_zoo.py. Those that FOLDER lacks are exported first, which
needs torch, torchvision and Transformers 5.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
from compare import HERE, measure, report, write_inputs

NETWORKS = ["rf-detr", "vit-s14", "swin-t", "convnext-t"]
# Scores that are closer than this may be ranked either way by rounding.
LEAST_GAP = 5e-6


def write_photo(model: Path, path: Path) -> None:
    """The first seeded noise on which the oracle's top-k has no ties. RF-DETR adds learned offsets
    to each query by its rank, so two right runtimes would differ there."""
    proto = onnx.load(model)
    ranked = [node.output[0] for node in proto.graph.node if node.op_type == "TopK"]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ranked)
    oracle = onnxruntime.InferenceSession(proto.SerializeToString()) if ranked else None
    for seed in range(100):
        noise = np.random.default_rng(seed).integers(0, 256, (768, 768, 3), dtype=np.uint8)
        cv2.imwrite(str(path), noise)
        if oracle is None:
            return
        write_inputs(model, path, path.parent)
        feed = {proto.graph.input[0].name: np.load(path.parent / "input.npy")}
        if all(np.abs(np.diff(scores)).min() >= LEAST_GAP for scores in oracle.run(ranked, feed)):
            return
    sys.exit(f"{model}: its top-k has ties on every picture")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="keeps the ONNX files between runs")
    parser.add_argument("names", nargs="*", default=NETWORKS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="the turns that each runtime takes")
    parser.add_argument("--besra", default=HERE.parents[1] / "build/release/bin/besra_contestant")
    parser.set_defaults(network_only=True)
    options = parser.parse_args()

    models = [options.folder / f"{name}.onnx" for name in options.names]
    if missing := [model.stem for model in models if not model.exists()]:
        zoo = HERE.parent / "transformers_zoo.py"
        subprocess.run([sys.executable, zoo, options.folder, *missing], check=True)
    with tempfile.TemporaryDirectory() as folder:
        options.photo = Path(folder) / "noise.png"
        results = []
        for model in models:
            write_photo(model, options.photo)
            results.append(measure(model, options))
    report(results, options.threads)
    if wrong := [r.model for r in results if not r.agrees()]:
        sys.exit(f"The outputs differ from the peers': {', '.join(wrong)}")


if __name__ == "__main__":
    main()
