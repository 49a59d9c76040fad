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
from compare import HERE, measure, report

NETWORKS = ["rf-detr", "vit-s14", "swin-t", "convnext-t"]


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
        noise = np.random.default_rng(0).integers(0, 256, (768, 768, 3), dtype=np.uint8)
        cv2.imwrite(str(options.photo), noise)
        results = [measure(model, options) for model in models]
    report(results, options.threads)
    if wrong := [r.model for r in results if not r.agrees()]:
        sys.exit(f"The outputs differ from the peers': {', '.join(wrong)}")


if __name__ == "__main__":
    main()
