"""Prompts from Python, the command line and the server, on the stored exports."""

import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import besra
import numpy as np
import pytest
from test_server import answer

EXPORTS = Path(__file__).parents[1] / "exports"
PICTURE = EXPORTS / "301x187.png"
PROMPTS = ["a dog", "Red car", "the cat", "bird"]
# Each of these would mean something in a list, in JSON or in HTML.
AWKWARD = ["dog, cat", '"<b>"', "[café]"]

Run = Callable[..., str]


def unpacked(name: str, folder: Path) -> Path:
    shutil.unpack_archive(EXPORTS / f"{name}.tar.xz", folder / name)
    return folder / name / "model.onnx"


def flags(prompts: list[str]) -> list[str]:
    return [word for prompt in prompts for word in ("--prompt", prompt)]


@pytest.fixture
def owl(tmp_path: Path) -> Path:
    return unpacked("owl-vit", tmp_path)


@pytest.fixture
def run(program: Path, tmp_path: Path) -> Run:
    def call(*words: object, status: int = 0) -> str:
        command = [program, *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return call


def found_by(run: Run, model: object, *more: object) -> list[dict[str, Any]]:
    record = json.loads(run("detect", model, PICTURE, "--format", "jsonl", *more))
    assert record["detections"]
    return list(record["detections"])


def assert_alike(these: list[dict[str, Any]], those: list[dict[str, Any]]) -> None:
    assert [found["label"] for found in these] == [found["label"] for found in those]
    for key in ("score", "box"):
        np.testing.assert_allclose([d[key] for d in these], [d[key] for d in those], atol=0.02)


def test_every_way_in_takes_the_same_text(owl: Path, run: Run, serve: Any, tmp_path: Path) -> None:
    low = ["--score", "0.001", "--multi-label"]
    expected = found_by(run, owl, *flags(AWKWARD), *low)
    assert {(d["class_id"], d["label"]) for d in expected} == set(enumerate(AWKWARD))

    run("inspect", owl, *flags(AWKWARD), *low, "--write-config", "owl.yaml")
    assert found_by(run, "owl.yaml") == expected
    assert {d["label"] for d in found_by(run, "owl.yaml", "--prompt", "dog")} == {"dog"}

    detector = besra.Detector(owl, score=0.001, multi_label=True)
    assert detector.info.takes_prompts
    assert [d.label for d in detector.detect(PICTURE, prompt=AWKWARD)] == [
        d["label"] for d in expected
    ]
    assert {d.label for d in detector.detect(PICTURE, prompt="dog, cat")} == {"dog, cat"}
    with pytest.raises(besra.Error, match="UTF-8"):
        detector.detect(PICTURE, prompt="\udce9")
    for nested in ([["dog", "cat"]], ["dog", None], [1, 2]):
        with pytest.raises(TypeError, match="flat list"):
            detector.detect(PICTURE, prompt=nested)

    server = serve(f"owl={owl}", *low)
    route, body = "/v2/models/owl/detect?", PICTURE.read_bytes()
    assert (
        answer(server, route + urlencode({"prompt": AWKWARD}, True), body)["detections"] == expected
    )
    for query, cause in [("", "needs a prompt"), ("prompt=", "empty"), ("prompt=a%00b", "UTF-8")]:
        assert cause in answer(server, route + query, body, 400)["error"]
    assert "no parameter" in answer(server, route + "text-model=.", body, 400)["error"]


def test_wrong_usage_has_its_status(owl: Path, run: Run) -> None:
    assert "needs a prompt" in run("detect", owl, PICTURE, status=2)
    assert "needs a prompt" in run("bench", owl, status=2)
    assert "empty" in run("detect", owl, PICTURE, "--prompt", "", status=2)
    assert "at most 16" in run("detect", owl, PICTURE, "--prompt", "a " * 15, status=2)
    assert "--prompt" in run("export", owl, "-o", "e.onnx", "--with-nms", status=2)


def test_the_other_commands_take_prompts(owl: Path, run: Run) -> None:
    assert "runs here" in run("check", owl)
    assert "prompts of each call" in run("inspect", owl)
    assert "Every layer is within" in run("verify", owl, "--prompt", "dog")
    timed = run("bench", owl, *flags(PROMPTS[:3]), "--batch", 2, "--runs", 1, "--format", "json")
    assert json.loads(timed)["end_to_end_ms"] is not None


@pytest.mark.parametrize("name", ["owl-vit", "grounding-dino-original", "yolo-world-fixed"])
def test_an_export_fixes_its_prompts_or_keeps_its_input(
    name: str, run: Run, tmp_path: Path
) -> None:
    model = unpacked(name, tmp_path)
    text = ["--text-model", model.parent / "text"] if "yolo" in name else []
    expected = found_by(run, model, *flags(PROMPTS), *text)
    for way in ([], ["--with-nms"]):
        run("export", model, "-o", "fixed.onnx", *flags(PROMPTS), *text, *way)
        assert len(besra.Session(tmp_path / "fixed.onnx").inputs) == 1
        assert_alike(found_by(run, "fixed.onnx"), expected)
    run("export", model, "-o", "open.onnx", *text)
    assert_alike(found_by(run, "open.onnx", *flags(PROMPTS), *text), expected)


def test_eval_asks_for_the_data_sets_classes(owl: Path, run: Run, tmp_path: Path) -> None:
    objects = [
        {"id": i, "image_id": 1, "category_id": 7 + d["class_id"], "bbox": [x, y, u - x, v - y]}
        for i, d in enumerate(found_by(run, owl, *flags(PROMPTS), "--multi-label"))
        for x, y, u, v in [d["box"]]
    ]
    data = {
        "images": [{"id": 1, "file_name": PICTURE.name}],
        "categories": [{"id": 7 + i, "name": name} for i, name in enumerate(PROMPTS)],
        "annotations": objects,
    }
    (tmp_path / "data.json").write_text(json.dumps(data))
    command = ["eval", owl, "--annotations", "data.json", "--images", EXPORTS, "--format", "json"]
    assert json.loads(run(*command))["map"] == pytest.approx(1)
    assert json.loads(run(*command, *flags(PROMPTS[::-1])))["map"] == pytest.approx(1)


@pytest.mark.parametrize("fixed", [[], flags(PROMPTS)])
def test_an_int8_engine_finds_the_best_boxes(fixed: list[str], run: Run, tmp_path: Path) -> None:
    model = unpacked("yolo-world-free", tmp_path)
    text = ["--text-model", model.parent / "text"]
    best = found_by(run, model, *flags(PROMPTS), *text)[0]
    run(
        "build",
        model,
        "-o",
        "e.besra",
        "--precision",
        "int8",
        "--calibration",
        EXPORTS,
        *text,
        *fixed,
    )
    assert "QuantizeLinear" in run("inspect", "e.besra")
    assert any(
        found["label"] == best["label"]
        and abs(found["score"] - best["score"]) < 0.1
        and np.allclose(found["box"], best["box"], atol=4)
        for found in found_by(run, "e.besra", *flags(PROMPTS), "--nms", "none")
    )


def test_a_managers_waiting_calls_keep_their_prompts(owl: Path) -> None:
    with besra.Manager() as manager:
        manager.load("owl", owl, score=0.001, batch=4, batch_delay_us=20_000)
        tasks = [manager.detect_async("owl", PICTURE, prompt=prompt) for prompt in PROMPTS]
        assert [{d.label for d in task.result()} for task in tasks] == [{p} for p in PROMPTS]
