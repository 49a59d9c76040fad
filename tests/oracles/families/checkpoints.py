"""What the scripts that save tiny Transformers checkpoints share.

A case is a folder as save_pretrained writes it, with expected.json. It is stored as an archive in
tests/checkpoints, which compare_checkpoints.py reads. Run a script under each major version.
"""

import io
import json
import sys
import tarfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cases
import numpy as np
import torch
import transformers as hf
from compare_checkpoints import waves
from PIL import Image
from seeding import calibrate
from torch import Tensor, nn

STORE = Path(__file__).parents[2] / "checkpoints"
VERSION = int(hf.__version__.split(".")[0])


def seed(
    model: nn.Module,
    run: Callable[[], Any],
    heads: Mapping[nn.Module, tuple[float, float]],
    damped: Sequence[Any] = (),
) -> None:
    """As seeding.calibrate, and then no bias is zero and no scale is one, so each one shows.

    The norms in `damped` get small scales. At the ends of residual branches, that keeps a deep
    backbone from making all its cells alike.
    """
    random = np.random.RandomState(1)

    def noise(like: Tensor) -> Tensor:
        return torch.from_numpy(cases.pattern(like.numel(), random)).view(like.shape)

    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if not tensor.is_floating_point():
                continue
            if tensor.dim() > 1:
                tensor.copy_(0.6 * noise(tensor))
            else:
                tensor.copy_(0.1 * noise(tensor) + (not name.endswith(("bias", "mean"))))
        for norm in damped:
            norm.weight *= 0.25
        calibrate(model, run, heads)
        for layer in model.modules():
            if not isinstance(layer, nn.Conv2d | nn.Linear):
                continue
            if layer.weight.abs().max() > 1e4:  # Its input was the same for all, or zero.
                layer.weight.copy_(0.5 * noise(layer.weight) / layer.weight[0].numel() ** 0.5)
                if layer.bias is not None:
                    layer.bias.zero_()
            if layer.bias is not None:
                layer.bias += 0.05 * noise(layer.bias)


def reloaded(model: Any, folder: Path, dtype: torch.dtype = torch.bfloat16, **options: Any) -> Any:
    """Saves the model, and gives what Transformers makes of the files. BF16 packs best."""
    model.to(dtype).save_pretrained(folder, **options)
    loaded, report = type(model).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        raise RuntimeError(f"Transformers finds no {report['missing_keys']} in its own files")
    return loaded.eval().requires_grad_(False)


def bare_outputs(model: Any, height: int, width: int) -> dict[str, Any]:
    """The network's outputs for two made-up images, free of any difference in resizing."""
    shape = [2, 3, height, width]
    outputs = model(torch.tensor(waves(shape)).view(shape))
    values = [output.double().flatten() for output in (outputs.logits, outputs.pred_boxes)]
    return {"shape": shape, "outputs": [value.round(decimals=5).tolist() for value in values]}


def store(
    folder: Path,
    pixels: cases.Array,
    found: list[cases.Detection],
    threshold: float,
    flags: Sequence[str] = (),
    bare: dict[str, Any] | None = None,
) -> None:
    """Packs the case. `pixels` are cases.picture(), wide or tall, and `flags` go to `detect`."""
    cases.write_case(folder, pixels, "", found, threshold, flags)
    case = json.loads((folder / "expected.json").read_text())
    picture = Image.open(folder / "picture.png")
    case |= {"picture": f"{picture.width}x{picture.height}.png", "bare": bare}
    (folder / "expected.json").write_text(json.dumps(case))
    is_large = sum(path.stat().st_size for path in folder.iterdir()) > 10_000_000
    with tarfile.open(
        STORE / f"{folder.name}.tar.xz", "w:xz", preset=2 if is_large else 6
    ) as archive:
        for path in sorted(folder.iterdir()):
            if path.suffix == ".png":
                continue
            content = path.read_bytes()
            if str(folder.parent).encode() in content or sys.prefix.encode() in content:
                raise RuntimeError(f"{path}: holds a path of this machine")
            entry = tarfile.TarInfo(path.name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def main(makers: Mapping[str, Callable[[Path], None]]) -> None:
    """Each case's name gains the major version of Transformers that saves it."""
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    cases.main({f"{name}-v{VERSION}": maker for name, maker in makers.items()})
