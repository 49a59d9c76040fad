"""Families whose frameworks cannot be installed: their heads, on a small seeded backbone.

The oracle is rules.py. Needs what that needs, and torch and onnx.
"""

from functools import partial
from pathlib import Path

import cases
import rules
import torch
from seeding import calibrate
from torch import Tensor, nn

WIDTH = 16
CLASSES = 5


class Detector(nn.Module):
    """A feature map for each stride from 8 on, and two convolutions on each."""

    def __init__(self, levels: int, class_channels: int, box_channels: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(WIDTH if i else 3, WIDTH, 3, 2, 1), nn.ReLU())
            for i in range(levels + 2)
        )
        self.classes = nn.Conv2d(WIDTH, class_channels, 3, padding=1)
        self.boxes = nn.Conv2d(WIDTH, box_channels, 3, padding=1)

    def levels(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return [(self.classes(f).sigmoid(), self.boxes(f)) for f in features[2:]]


class Odtk(Detector):
    def forward(self, x: Tensor) -> list[Tensor]:
        scores, boxes = zip(*self.levels(x), strict=True)
        return [*scores, *boxes]


class NanoDet(Detector):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([torch.cat(pair, 1).flatten(2) for pair in self.levels(x)], 2).transpose(
            1, 2
        )


class DamoYolo(Detector):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, sides, points = [], [], []
        for level, (score, box) in enumerate(self.levels(x)):
            rows, columns = score.shape[2:]
            scores.append(score.flatten(2).transpose(1, 2))
            sides.append(box.reshape(1, 4, 17, -1).softmax(2).permute(0, 3, 1, 2))
            cells = torch.cartesian_prod(torch.arange(int(rows)), torch.arange(int(columns)))
            points += [[x * (8 << level), y * (8 << level), 8 << level] for y, x in cells.tolist()]
        px, py, stride = torch.tensor(points).float().T
        distances = (torch.cat(sides, 1).reshape(-1, 17) @ torch.arange(17.0)[:, None]).reshape(
            1, -1, 4
        )
        left, top, right, bottom = (distances * stride[:, None]).unbind(-1)
        return torch.cat(scores, 1), torch.stack([px - left, py - top, px + right, py + bottom], -1)


class Scrfd(Detector):
    """The five-level kind, with no keypoints and no batch axis."""

    def forward(self, x: Tensor) -> list[Tensor]:
        scores, boxes = zip(*self.levels(x), strict=True)
        return [t.permute(2, 3, 0, 1).reshape(-1, int(t.shape[1])) for t in (*scores, *boxes)]


def export(
    folder: Path,
    rule: str,
    model: Detector,
    size: tuple[int, int] = (192, 128),
    boxes: tuple[float, float] = (0.0, 1.5),
    gain: float = 1 / 58,
) -> None:
    """`boxes` is the mean and spread of the box layer, and `gain` the input's scale."""
    example = torch.from_numpy(cases.planar(cases.picture(*size)))
    example = example if gain == 1 else (example - 120) * gain
    calibrate(model, lambda: model(example), {model.classes: (-4.5, 1.5), model.boxes: boxes})
    torch.onnx.export(model, (example,), str(folder / "model.onnx"), opset_version=12)
    rules.write_case(folder, rule, cases.picture())


if __name__ == "__main__":
    odtk = partial(export, rule="odtk", model=Odtk(5, 9 * CLASSES, 9 * 4), boxes=(0.0, 0.3))
    cases.main(
        {
            "odtk": partial(odtk, size=(256, 256)),
            "odtk-960x540": partial(odtk, size=(960, 540)),
            "odtk-rotated": partial(
                odtk, rule="odtk-rotated", model=Odtk(5, 27 * CLASSES, 27 * 6), size=(384, 256)
            ),
            "nanodet": partial(export, rule="nanodet", model=NanoDet(3, CLASSES, 32)),
            "nanodet-plus": partial(
                export, rule="nanodet-plus", model=NanoDet(4, CLASSES, 32), size=(160, 160)
            ),
            "damo-yolo": partial(export, rule="damo-yolo", model=DamoYolo(3, CLASSES, 68), gain=1),
            "scrfd-five-levels": partial(
                export,
                rule="scrfd",
                model=Scrfd(5, 1, 4),
                size=(384, 256),
                boxes=(2.0, 0.4),
                gain=1 / 128,
            ),
        }
    )
