import itertools
import json
import pickle
import signal
import subprocess
import sys
import time

import besra
import numpy as np
import pytest
from cameras import Camera
from films import detect, ffmpeg, film


def write_stills(video, folder):
    """By BT.601's own formula: FFmpeg's RGB is up to 20 levels off it at coloured edges."""
    planes = np.frombuffer(ffmpeg("-i", video, "-f", "rawvideo", "-"), np.uint8)
    for number, frame in enumerate(planes.reshape(-1, 648, 768).astype(float)):
        y = (frame[:432] - 16) / 219
        u, v = (frame[432:].reshape(2, 216, 384).repeat(2, 1).repeat(2, 2) - 128) / 224
        red, blue = y + 1.402 * v, y + 1.772 * u
        rgb = np.dstack([red, (y - 0.299 * red - 0.114 * blue) / 0.587, blue])
        besra.write_image(folder / f"{number:02}.png", np.uint8((255 * rgb).clip(0, 255).round()))


def labels(record):
    return [found["label"] for found in record["detections"]]


@pytest.mark.parametrize(
    "name",
    [
        "yolov5n-fp16/yolov5n.onnx",
        "yolox-nano/yolox_nano.onnx",
        "yolo-fastest-1.1/yolo-fastest-1.1.cfg",
    ],
)
def test_real_frames_match_their_stills_and_one_person_keeps_one_id(
    program, shared, tmp_path, name
):
    model, video = shared / "models" / name, shared / "video/person-walks-in.mp4"
    write_stills(video, tmp_path)
    stills = detect(program, model, tmp_path, "--score", 0.2)[0]
    records = detect(program, model, video, "--track", "--score", 0.25)[0]
    assert [(r["frame"], r["time"]) for r in records] == [(i, i / 10) for i in range(50)]
    ids = []
    for record, still in zip(records, stills, strict=True):
        for found in record["detections"]:
            alike = [d for d in still["detections"] if d["label"] == found["label"]]
            assert min(abs(d["score"] - found["score"]) for d in alike) < 0.03
        assert len(record["detections"]) >= sum(d["score"] > 0.28 for d in still["detections"])
        ids += [d["track_id"] for d in record["detections"] if d["label"] == "person"]
    assert len(ids) > 20 and len(set(ids)) == 1


@pytest.mark.parametrize(
    "flags",
    [
        "-pix_fmt yuv420p",
        "-pix_fmt yuv420p -vf scale=out_color_matrix=bt709 -colorspace bt709",
        "-pix_fmt yuv420p -vf scale=out_color_matrix=bt2020 -colorspace bt2020nc",
        "-pix_fmt yuv420p10le -vf scale=out_color_matrix=bt709 -colorspace bt709",
        "-pix_fmt yuv444p -vf scale=out_range=full -color_range pc",
        "-pix_fmt yuvj422p -c:v mjpeg",
        "-pix_fmt yuvj420p -c:v mjpeg",
        "-pix_fmt rgb24 -c:v png",
    ],
)
def test_colours_survive_every_kind_of_pixel(tmp_path, flags):
    frame = next(besra.VideoReader(film(tmp_path / "a.mkv", 1, 2, flags.split())))
    assert np.abs(frame.to_rgb()[32, 32] - [0, 230, 0]).max() <= 4
    assert frame.to_rgb()[100, 150].max() <= 3


@pytest.mark.parametrize(
    "matrix",
    [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (0, 1, 1, 0), (0, -1, -1, 0)],
)
def test_frames_are_turned_as_ffmpeg_shows_them(tmp_path, matrix):
    path = film(tmp_path / "a.mp4", frames=1)
    content = bytearray(path.read_bytes())
    for offset, value in zip((0, 4, 12, 16), matrix, strict=True):
        at = content.index(b"tkhd") + 44 + offset
        content[at : at + 4] = (value << 16).to_bytes(4, "big", signed=True)
    path.write_bytes(content)
    ffmpeg("-i", path, tmp_path / "shown.png")
    shown, turned = besra.read_image(tmp_path / "shown.png"), next(besra.VideoReader(path)).to_rgb()
    assert np.array_equal(shown[..., 0] > 128, turned[..., 0] > 128)


def test_sources_share_batches_and_a_bad_one_costs_the_others_nothing(program, model, tmp_path):
    videos = [film(tmp_path / "red.mp4", 0, 7), film(tmp_path / "grün #1.avi", 1, 12)]
    notes = tmp_path / "notes.txt"
    notes.write_text("Not a film of a terminal.\n" * 200)
    records, errors = detect(
        program, model, videos[0], notes, videos[1], "--batch", 4, "--every", 3, status=1
    )
    assert "notes.txt: is neither a video nor" in errors and errors.count("\n") == 1
    for video, label, frames in zip(videos, ("red", "green"), (7, 12), strict=True):
        own = [(r["frame"], labels(r)) for r in records if r["source"] == str(video)]
        assert own == [(frame, [label]) for frame in range(0, frames, 3)]


def test_more_files_than_are_open_at_once(tmp_path):
    reader = besra.VideoReader([film(tmp_path / "a.mp4", frames=3)] * 40)
    seen = sorted((f.source, f.index) for batch in iter(lambda: reader.read(8), []) for f in batch)
    assert seen == [(source, index) for source in range(40) for index in range(3)]


@pytest.mark.parametrize("name, flags", [("a.mkv", ()), ("a.mp4", ("-movflags", "faststart"))])
def test_a_file_that_is_cut_short_gives_its_frames_and_an_error(
    program, model, tmp_path, name, flags
):
    path = film(tmp_path / name, frames=40, flags=("-c:v", "mjpeg", *flags))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    records, errors = detect(program, model, path, status=1)
    assert 15 < len(records) < 40 and f"{name}: " in errors


def test_the_drawn_video_has_every_frame_and_replaces_no_input(program, model, tmp_path):
    video = film(tmp_path / "a.mp4")
    before = video.read_bytes()
    detect(program, model, video, "--track", "--draw", tmp_path)
    assert video.read_bytes() == before
    drawn = list(besra.VideoReader(tmp_path / "a-drawn.mp4"))
    assert [round(frame.time, 3) for frame in drawn] == [i / 10 for i in range(10)]
    assert drawn[5].to_rgb()[..., 2].max() > 150  # The film itself has no blue.


def test_a_video_has_the_size_of_its_first_frame(tmp_path, picture):
    with besra.VideoWriter(tmp_path / "odd.mp4") as writer:
        writer.write(picture[:101, :77], 5)
        writer.write(picture, 5.5)
    frames = list(besra.VideoReader(tmp_path / "odd.mp4"))
    assert [(f.time, f.to_rgb().shape) for f in frames] == [(0, (102, 78, 3)), (0.5, (102, 78, 3))]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """A red one, and a green one of twice the size."""
    folder = tmp_path_factory.mktemp("clips")
    flags = "-pix_fmt", "yuv420p", "-g", 1
    return [film(folder / f"{c}.ts", c, 150, flags, zoom=1 + c).read_bytes() for c in (0, 1)]


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_that_drops_is_reopened_at_its_new_size(program, model, clips, scheme):
    red, green = clips
    with Camera(scheme, [(red, "stall"), (green, "close"), (red, "close")]) as camera:
        url = f"{scheme}://admin:secret@{camera.address}"
        records, errors = detect(program, model, url, "--timeout", 1, "--reconnects", 2, status=1)
    plays = [list(play) for _, play in itertools.groupby(records, labels)]
    assert [labels(play[0]) for play in plays] == [["red"], ["green"], ["red"]]
    for play, zoom in zip(plays, (1, 2, 1), strict=True):
        for record in play:
            assert (record["width"], record["height"]) == (192 * zoom, 128 * zoom)
            assert record["detections"][0]["box"] == [0, 0, 64 * zoom, 64 * zoom]
    # The time that no frame accounts for: the timeout, and the pause before each reconnection.
    stalled, closed = np.diff([play[0]["time"] - play[0]["frame"] / 10 for play in plays])
    assert stalled > 1 and closed > 0.1
    for key in ("frame", "time"):
        assert np.all(np.diff([record[key] for record in records]) > 0)
    assert records[-1]["frame"] < 450
    assert records[-1]["dropped"] == records[-1]["frame"] + 1 - len(records)
    assert "reconnected 2 times" in errors and "secret" not in errors + json.dumps(records)


def test_a_slow_reader_of_a_live_source_gets_the_newest_frame(clips):
    with Camera("http", [(clips[0], "stall")]) as camera, besra.VideoReader(camera.url) as reader:
        give_up = time.monotonic() + 30
        while reader.status().dropped < 120 and time.monotonic() < give_up:
            time.sleep(0.01)
        assert next(reader).index >= 120 and reader.status().live


def test_python_exits_cleanly_while_a_source_reconnects(tmp_path):
    video = film(tmp_path / "a.mp4", frames=1)
    script = f"import besra; r = besra.VideoReader([{str(video)!r}] * 8, live=True); next(r)"
    for _ in range(5):
        subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_a_drawing_that_fails_costs_only_itself(program, model, tmp_path):
    too_long_for_a_file = "a" * 255
    videos = [f"{too_long_for_a_file}={film(tmp_path / 'a.mp4')}", film(tmp_path / "b.mp4")]
    assert len(detect(program, model, *videos, "--draw", tmp_path / "out", status=1)[0]) == 20
    assert len(list(besra.VideoReader(tmp_path / "out/b.mp4"))) == 10


def test_a_silent_source_times_out():
    with Camera("http", [(b"", "stall")]) as camera, pytest.raises(besra.Error) as caught:
        next(besra.VideoReader(camera.url, timeout=0.2))
    assert caught.value.code == besra.ErrorCode.TIMED_OUT and camera.url in str(caught.value)


def test_ctrl_c_ends_a_live_source_with_its_video_whole(program, model, clips, tmp_path):
    with Camera("http", [(clips[0], "stall")]) as camera:
        command = [program, "detect", model, camera.url, "--draw", tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
            assert running.stdout.readline()
            running.send_signal(signal.SIGINT)
            frames = 1 + running.communicate(timeout=30)[0].count(b"  frame ")
    assert running.returncode == 0
    assert len(list(besra.VideoReader(list(tmp_path.iterdir())))) == frames


def test_track_ids_are_in_python_and_survive_pickling(detector, tmp_path):
    tracker = besra.Tracker()
    for frame in besra.VideoReader(film(tmp_path / "a.mp4")):
        found = detector.detect(frame)
        tracked = pickle.loads(pickle.dumps(tracker.update(found, frame.time)))
        assert (found[0].track_id, tracked[0].track_id) == (None, 1)


def test_tiles_find_what_shrinking_loses(program, model, detector, tmp_path):
    pixels = np.zeros((640, 960, 3), np.uint8)
    pixels[330:333, 490:493, 0] = 255
    assert not detector.detect(pixels)
    assert detector.detect(pixels, tile=(96, 64), tile_overlap=0).boxes.tolist() == [
        [480, 320, 512, 352]
    ]
    besra.write_image(tmp_path / "a.png", pixels)
    config = tmp_path / "tiled.yaml"
    config.write_text(f"model: {model}\ntile: 96x64\ntile-overlap: 0\n")
    assert labels(detect(program, config, tmp_path / "a.png")[0][0]) == ["red"]
    engine = besra.build_engine(model, tile=(96, 64), tile_overlap=0)
    assert len(besra.Detector(engine).detect(pixels)) == 1
