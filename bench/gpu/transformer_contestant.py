"""PyTorch's side of compare_transformers.py: the framework's own module, with its own attention.

It takes NAME, BATCH and FOLDER, and answers the requests of compare.py. Beforehand, "export" writes
model.onnx and input.npy to the folder, and the module's outputs in FP32 as expected-INDEX.npy.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from torch_contestant import Contestant, serve

sys.path.append(str(Path(__file__).resolve().parents[1]))
from transformers_zoo import NETWORKS, export_onnx, make_module


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    name, batch, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    side = NETWORKS[name].side
    image = np.random.default_rng(1).random((1, 3, side, side), np.float32)

    def export() -> float:
        module = make_module(name)
        export_onnx(name, module, folder / "model.onnx")
        np.save(folder / "input.npy", image)
        torch.backends.cudnn.allow_tf32 = False
        outputs = module.cuda()(torch.from_numpy(image).cuda())
        model = onnx.load(folder / "model.onnx")
        for index, output in enumerate(outputs if isinstance(outputs, tuple) else (outputs,)):
            np.save(folder / f"expected-{index}.npy", output[0].cpu().numpy())
            # The exporter leaves some extents open, and Besra's side allocates by them.
            declared = model.graph.output[index].type.tensor_type.shape.dim
            for axis, extent in zip(declared, output.shape, strict=True):
                axis.dim_value = extent
        onnx.save(model, folder / "model.onnx")
        return 0

    module = make_module(name).to("cuda", torch.float16, memory_format=torch.channels_last)
    serve(Contestant(module, image.repeat(batch, 0), folder, is_one_graph=False), export=export)


if __name__ == "__main__":
    main()
