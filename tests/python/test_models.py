import json
import logging
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import besra
import numpy as np
import pytest


def labels(found):
    return [d.label for d in found]


def test_results_are_arrays_and_objects(detector, picture):
    found = detector.detect(picture)
    np.testing.assert_allclose(found.boxes, [[200, 200, 300, 400], [0, 0, 100, 200]], atol=1e-3)
    assert found.class_ids.tolist() == [0, 1] and labels(found) == detector.labels
    assert found.scores.tolist() == [d.score for d in found]
    assert (found.width, found.height, found[-1].mask) == (300, 400, None)
    assert detector.info.input_size == (96, 64)
    nothing = detector.detect(picture, score=1)
    assert not nothing and nothing.boxes.shape == (0, 4)


def test_results_can_be_pickled_whole():
    keypoints = np.array([[1, 2, 0.5]], np.float32)
    mask = besra.Mask(3, 4, np.array([[True, False, True], [False, True, True]]))
    item = besra.Detection(1, "a", 0.5, (1, 2, 30, 40), (9, 8, 7, 6, 0.25), keypoints, mask)
    found = pickle.loads(pickle.dumps(besra.Detections([item], 60, 50, True)))
    assert (found.width, found.height, found.truncated) == (60, 50, True)
    assert (found[0].label, found[0].box, found[0].rotated) == ("a", item.box, item.rotated)
    np.testing.assert_array_equal(found[0].keypoints, keypoints)
    np.testing.assert_array_equal(found[0].mask.pixels, mask.pixels)


def test_results_can_be_filtered_and_then_drawn_or_tracked(model, picture):
    found = besra.Detector(besra.ModelSource(model)).detect(picture)
    assert len(found) == 2
    for chosen in (found[:1], found[[0]], found[found.scores > found.scores[1]]):
        assert chosen.boxes.tolist() == found.boxes[:1].tolist()
        assert (chosen.width, chosen.height) == (found.width, found.height)
    assert not found[[]] and not found[found.scores > 1]
    drawn = besra.draw(picture, [found[0]])
    np.testing.assert_array_equal(drawn, besra.draw(picture, found[:1]))
    assert (drawn != besra.draw(picture, found)).any()
    assert [d.track_id for d in besra.Tracker().update([found[0]], 0)] == [1]


def test_options_apply_to_each_call(detector, picture):
    assert labels(detector.detect(picture, score=np.float32(0.9))) == ["red"]
    assert labels(detector.detect(picture, classes=[1], iou=None, multi_label=True)) == ["green"]
    assert detector.detect(picture, max_detections=1).truncated
    assert labels(detector.detect(besra.Frame(picture, color="bgr"))) == ["green"]
    assert set(labels(detector.detect(besra.Frame(picture, crop=(150, 200, 150, 200))))) == {"red"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scroe": 1}, "no such option"),
        ({"instances": 2}, "no use here"),
        ({"threads": -1}, "from 0"),
    ],
)
def test_wrong_options_are_refused(model, options, words):
    with pytest.raises(besra.Error, match=words) as caught:
        besra.Detector(model, **options)
    assert caught.value.code == besra.ErrorCode.INVALID_ARGUMENT


def test_errors_keep_their_code_whatever_the_file_is_called():
    with pytest.raises(besra.Error, match="missing") as caught:
        besra.Detector(os.fsdecode(b"missing\xff.onnx"))
    assert pickle.loads(pickle.dumps(caught.value)).code == besra.ErrorCode.IO


def test_messages_go_to_logging(difference, caplog):
    besra.build_engine(difference)
    ((logger, level, message),) = caplog.record_tuples
    assert (logger, level) == ("besra", logging.WARNING) and "bare tensors" in message


def test_statistics_and_clones(model, picture):
    detector = besra.Detector(model).clone()
    detector.detect(picture)
    detector.reset_statistics()
    for _ in range(3):
        detector.detect(picture)
    statistics = detector.statistics()
    assert statistics.calls == 3 and statistics.total.mean > statistics.network.mean > 0
    detector.release_buffers()
    assert labels(detector.detect(picture)) == ["red", "green"]


def test_threads_get_their_own_results(detector, picture):
    images = [np.roll(picture, 100 * i, axis=1) for i in range(3)] * 30
    expected = [detector.detect(image).boxes.tolist() for image in images]
    with ThreadPoolExecutor(8) as pool:
        assert [found.boxes.tolist() for found in pool.map(detector.detect, images)] == expected


def test_other_threads_run_during_a_call(detector, picture):
    """With no forced switches, the other thread can run only where a call lets go of the GIL."""
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(detector.detect(picture) and ran for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_engines_hold_their_settings(model, picture, tmp_path):
    key = bytes(range(16))
    engine = besra.build_engine(model, score=0.9, key=key, allow_sizes=[(96, 64)])
    assert not besra.check_compatibility(engine).runs
    assert besra.check_compatibility(engine, key=key).runs
    assert labels(besra.Detector(engine, key=key).detect(picture)) == ["red"]
    with besra.Manager() as manager:
        manager.load("m", engine, key=key)
        assert manager.info("m").allowed_sizes == [((96, 64), (96, 64))]

    name = besra.Session(model).inputs[0].name
    besra.write_engine(tmp_path / "a.besra", model, inputs={name: {"color": "bgr"}})
    session = besra.Session(tmp_path / "a.besra")
    expected = besra.Session(model).run(besra.Frame(picture, "bgr"))
    np.testing.assert_array_equal(session.run(besra.Frame(picture))[0], expected[0])


def test_an_engine_is_calibrated(picture, tmp_path):
    builder, random = besra.ModelBuilder(), np.random.default_rng(0)
    builder.add_input("v0", "float32", [1, 3, 32, 32])
    for i, (filters, channels) in enumerate([(32, 3), (32, 32), (32, 32), (21, 32)]):
        builder.add_weight(f"w{i}", random.normal(0, 0.05, (filters, channels, 3, 3)).astype("f4"))
        builder.add_node("Conv", [f"v{i}", f"w{i}"], [f"v{i + 1}"], pads=[1, 1, 1, 1])
    builder.add_output("v4", "float32", [1, 21, 32, 32])
    head = {"head": "yolov5", "anchors": [4, 4, 8, 8, 12, 12]}
    photos, table = [tmp_path / "a,1.png", tmp_path / "b.png"], tmp_path / "scales.table"
    for photo in photos:
        besra.write_image(photo, picture)
    options = {"calibration_table": table, "calibration_method": "minmax"}
    engine = besra.build_engine(
        builder.build(), precision="int8", calibration=photos, **head, **options
    )
    assert table.exists()
    frame = besra.Frame(picture)
    exact = besra.Session(builder.build(), **head).run(frame)[0]
    error = np.linalg.norm(besra.Session(engine).run(frame)[0] - exact) / np.linalg.norm(exact)
    assert 1e-4 < error < 0.1


def test_a_two_file_model_opens_from_memory(model, picture):
    files = model.read_bytes(), model.with_suffix(".weights").read_bytes()
    found = besra.Detector(besra.ModelSource.from_memory(*files)).detect(picture)
    assert found.class_ids.tolist() == [0, 1]


def test_a_session_takes_inputs_in_order_or_by_name(difference):
    session = besra.Session(difference)
    assert session.inputs[1] == besra.TensorInfo("b", "float32", (-1, 2))
    a, b = np.float32([[1, 2], [3, 4]]).T, np.float32([[4, 0], [0, 0]])
    assert session.run([a, b])[0].tolist() == [[-1, 4], [3, 5]]
    bound = np.zeros((2, 2), np.float32)
    result = session.run({"b": b, "a": a}, [bound])[0]
    assert np.shares_memory(result, bound) and bound.tolist() == [[-1, 4], [3, 5]]
    with pytest.raises(besra.Error, match="inputs are"):
        session.run({"a": a})
    with pytest.raises(TypeError, match="dense, writable"):
        session.run([a, b], [bound.T])


def test_evaluation_scores_against_labels(detector, picture, tmp_path):
    besra.write_image(tmp_path / "a.png", picture)
    boxes = {1: [200, 200, 100, 200], 2: [100, 0, 100, 200]}  # The second is not where green is.
    annotations = {
        "images": [{"id": 1, "file_name": "a.png", "width": 300, "height": 400}],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}],
        "annotations": [
            {"id": i, "image_id": 1, "category_id": i, "bbox": box, "area": 20000, "iscrowd": 0}
            for i, box in boxes.items()
        ],
    }
    (tmp_path / "a.json").write_text(json.dumps(annotations))
    scores = detector.evaluate(
        tmp_path / "a.json", tmp_path, score=0.25, results=tmp_path / "r.json"
    )
    assert scores["map"] == pytest.approx(0.5)
    assert len(json.loads((tmp_path / "r.json").read_text())) == 2
