from pathlib import Path

import besra
import numpy as np
import PIL.Image
import pytest


def test_a_models_levels_apply_to_every_kind_of_file(model, tmp_path):
    samples = np.zeros((64, 96), np.uint16)
    samples[5, 5], samples[32:, 64:] = 1, 300
    path, engine = tmp_path / "deep.png", tmp_path / "e.besra"
    PIL.Image.fromarray(samples).save(path)
    besra.write_engine(engine, model, levels=(0, 65535))
    images = [path, path.read_bytes(), PIL.Image.open(path)]
    with besra.Manager() as manager:
        for image in images:
            assert len(besra.Detector(model).detect(image)) > 0
            assert len(besra.Detector(engine).detect(image)) == 0
            manager.load_async("m", engine)
            assert len(manager.detect_async("m", image).result()) == 0
            manager.unload("m")
    with pytest.raises(besra.Error, match="has no use here"):
        besra.Session(model, levels=(0, 1))


def test_an_engine_replaces_the_users_file_only_when_asked(model, tmp_path):
    (path := tmp_path / "notes").write_text("the user's")
    with pytest.raises(besra.Error, match="overwrite"):
        besra.write_engine(path, model)
    assert path.read_text() == "the user's"
    besra.write_engine(path, model, overwrite=True)
    assert besra.Detector(path).labels == ["red", "green"]


def test_thresholds_given_at_load_are_the_defaults_of_calls(
    model: Path, picture: np.ndarray
) -> None:
    everything = len(besra.Detector(model).detect(picture))
    assert everything > 1
    detector = besra.Detector(model, max_detections=1)
    assert len(detector.detect(picture)) == 1
    assert len(detector.detect(picture, max_detections=0)) == everything
    with besra.Manager() as manager:
        manager.load("m", model, max_detections=1)
        assert len(manager.detect("m", picture)) == 1
        assert len(manager.detect("m", picture, max_detections=0)) == everything
