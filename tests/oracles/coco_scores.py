"""Compares `besra eval` with pycocotools on the same detections.

    coco_scores.py BESRA MODEL ANNOTATIONS.json IMAGES [FLAG...]

A model with keypoints is scored against labels made from its own detections, moved at random, if
the annotations have none.
"""

import contextlib
import io
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

TOLERANCE = 1e-4


def run_besra(annotations, results):
    besra, model, _, images, *flags = sys.argv[1:]
    command = [besra, "eval", model, "--annotations", annotations, "--images", images]
    command += ["--format", "json", "--results", results, *flags]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def with_made_up_keypoints(labels, found):
    rng = random.Random(0)
    labels["annotations"] = []
    for number, item in enumerate((d for d in found if d["score"] > 0.1), start=1):
        _, _, width, height = item["bbox"]
        seen = rng.choice([0.0, 0.6, 1.0, 1.0])
        points = []
        for x, y in zip(item["keypoints"][0::3], item["keypoints"][1::3], strict=True):
            moved = [x + rng.gauss(0, width / 15), y + rng.gauss(0, height / 15), 2]
            points += moved if rng.random() < seen else [0, 0, 0]
        extra = {"id": number, "area": width * height / 2, "iscrowd": int(rng.random() < 0.1)}
        extra |= {"keypoints": points, "num_keypoints": points[2::3].count(2)}
        labels["annotations"].append(item | extra)
    return labels


def largest_difference(report, annotations, results, kind):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        truth.dataset.setdefault("info", {})
        oracle = COCOeval(truth, truth.loadRes(results), kind)
        oracle.evaluate()
        oracle.accumulate()
        oracle.summarize()
    ours = [
        -1 if value is None else value for key, value in report.items() if key[:3] in ("map", "mar")
    ]
    difference = max(abs(a - b) for a, b in zip(ours, oracle.stats, strict=True))
    print(f"{kind}: mAP {ours[0]:.4f}; {len(ours)} figures within {difference:.1e}")
    return difference


def main():
    annotations = sys.argv[3]
    with tempfile.TemporaryDirectory() as folder:
        results = f"{folder}/results.json"
        report = run_besra(annotations, results)
        found = json.loads(Path(results).read_text())
        if "keypoints" in found[0] and "keypoints" not in report:
            labels = with_made_up_keypoints(json.loads(Path(annotations).read_text()), found)
            annotations = f"{folder}/labels.json"
            Path(annotations).write_text(json.dumps(labels))
            report = run_besra(annotations, results)
        parts = {"bbox": report, "segm": report.get("masks"), "keypoints": report.get("keypoints")}
        worst = max(
            largest_difference(part, annotations, results, kind)
            for kind, part in parts.items()
            if part
        )
    sys.exit(int(worst > TOLERANCE))


if __name__ == "__main__":
    main()
