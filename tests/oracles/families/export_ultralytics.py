"""Ultralytics' RT-DETR with seeded weights. The oracle is its own predictor. Needs ultralytics."""

from pathlib import Path

import cases
import torch
from seeding import calibrate
from ultralytics import RTDETR

SIDE = 160


def rt_detr(folder: Path) -> None:
    detector = RTDETR("rtdetr-l.yaml")
    model = detector.model
    model.pt_path = str(folder / "model.pt")  # The export is written beside this.
    example = torch.from_numpy(cases.planar(cases.picture(SIDE, SIDE))) / 255
    heads = dict.fromkeys(model.model[-1].dec_score_head, (-5.0, 1.5))
    calibrate(model, lambda: model(example), heads)
    detector.export(format="onnx", imgsz=SIDE, simplify=False)
    pixels = cases.picture()
    found = detector.predict(pixels[..., ::-1].copy(), imgsz=SIDE, conf=0.05)[0].boxes
    expected = cases.detections(found.xyxy, found.conf, found.cls)
    cases.write_case(folder, pixels, "rt-detr", expected, ["--multi-label"])


if __name__ == "__main__":
    cases.main({"ultralytics-rt-detr": rt_detr})
