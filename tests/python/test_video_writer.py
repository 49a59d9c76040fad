"""A written video is whole, whatever ends the program."""

import resource
import struct
import subprocess
import sys
import time

import besra
import numpy as np
import pytest
from films import ffprobe, first_frame, read


def wait_for_frames(path, count):
    give_up = time.monotonic() + 60
    while read(path) != (count, ""):
        assert time.monotonic() < give_up
        time.sleep(0.05)


def stated_seconds(path):
    content = path.read_bytes()
    return struct.unpack_from(">Q", content, content.index(b"mehd") + 8)[0] / 1000


def test_every_frame_outlives_a_kill_of_a_stalled_program(tmp_path):
    script = (
        "import besra, numpy, sys\n"
        "writer = besra.VideoWriter(sys.argv[1])\n"
        "for i in range(100): writer.write(numpy.full((48, 64, 3), i, 'u1'), i / 25)\n"
        "sys.stdin.read()"
    )
    path = tmp_path / "a.mp4"
    with subprocess.Popen([sys.executable, "-c", script, path], stdin=subprocess.PIPE) as writer:
        wait_for_frames(path, 100)
        writer.kill()
    assert read(path) == (100, "") and stated_seconds(path) == 4
    assert float(ffprobe(path)["format"]["duration"]) == 4
    assert list(tmp_path.iterdir()) == [path]


def test_frames_keep_their_times_across_stalls(tmp_path, picture):
    times = [0, 5, 5.5, 5.6, 5.7]
    with besra.VideoWriter(tmp_path / "a.mp4") as writer:
        for count, moment in enumerate(times, 1):
            writer.write(picture, moment)
            if count <= 2:
                wait_for_frames(tmp_path / "a.mp4", count)
    assert [frame.time for frame in besra.VideoReader(tmp_path / "a.mp4")] == pytest.approx(times)
    assert stated_seconds(tmp_path / "a.mp4") == 5.8
    assert ffprobe(tmp_path / "a.mp4")["streams"][0]["avg_frame_rate"] == "25/29"


@pytest.mark.parametrize("count, rate", [(2, 10), (5, 0.5), (40, 25)])
def test_a_video_has_the_frame_rate_of_its_frames(tmp_path, picture, count, rate):
    with besra.VideoWriter(tmp_path / "a.mp4") as writer:
        for index in range(count):
            writer.write(picture, index / rate)
    reader = besra.VideoReader(tmp_path / "a.mp4")
    assert len(list(reader)) == reader.status().length == count
    assert reader.status().frame_rate == rate


def test_times_stay_exact_for_a_year(tmp_path):
    times = [3000.5 * i for i in range(11_000)]
    with besra.VideoWriter(tmp_path / "a.mp4") as writer:
        for moment in times:
            writer.write(np.zeros((16, 16, 3), np.uint8), moment)
    last = list(besra.VideoReader(tmp_path / "a.mp4", every=len(times) - 1))[1]
    assert last.time == pytest.approx(times[-1], abs=1e-3)
    assert stated_seconds(tmp_path / "a.mp4") == times[-1] + 3000.5


def test_an_older_file_stays_until_there_is_a_frame(tmp_path, picture):
    path = tmp_path / "a.mp4"
    with besra.VideoWriter(path) as writer:
        writer.write(picture, 0)
    older = path.read_bytes()
    with pytest.raises(ZeroDivisionError), besra.VideoWriter(path):
        raise ZeroDivisionError
    assert path.read_bytes() == older and list(tmp_path.iterdir()) == [path]
    with pytest.raises(ZeroDivisionError), besra.VideoWriter(path) as writer:
        writer.write(picture, 0)
        writer.write(picture, 1)
        raise ZeroDivisionError
    assert read(path) == (2, "")
    writer = besra.VideoWriter(path)
    writer.write(picture, 0)
    del writer
    assert read(path) == (1, "")


def test_a_full_disk_is_an_error_and_leaves_a_whole_video(tmp_path):
    script = (
        "import besra, numpy, sys\n"
        "with besra.VideoWriter(sys.argv[1]) as writer:\n"
        "  noise = numpy.random.default_rng(0).integers(0, 255, (2000, 32, 32, 3), 'u1')\n"
        "  for i, picture in enumerate(noise): writer.write(picture, i / 25)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "a.mp4"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    count, error = read(tmp_path / "a.mp4")
    assert "a.mp4: cannot write" in done.stderr and count > 0 and error == ""


@pytest.mark.parametrize("height, matrix", [(720, "bt709"), (480, "smpte170m")])
def test_a_video_says_what_it_is(tmp_path, height, matrix):
    path = tmp_path / "a.mp4"
    with besra.VideoWriter(path) as writer:
        writer.write(np.full((height, height * 16 // 9, 3), (204, 51, 102), np.uint8), 0)
    found = ffprobe(path)
    assert (found["streams"][0]["color_space"], found["streams"][0]["color_range"]) == (
        matrix,
        "tv",
    )
    assert found["format"]["tags"]["comment"].encode() in path.read_bytes()[:4096]
    assert found["format"]["tags"]["comment"].startswith("Besra ")
    assert np.abs(first_frame(path)[9, 9].astype(int) - [204, 51, 102]).max() <= 3


def test_a_picture_of_another_shape_is_fitted_and_not_stretched(tmp_path):
    with besra.VideoWriter(tmp_path / "a.mp4") as writer:
        for moment, shape in enumerate([(63, 127), (100, 100), (50, 200), (1, 900)]):
            writer.write(np.full((*shape, 3), 255, np.uint8), moment)
    white = [frame.to_rgb()[..., 0] > 128 for frame in besra.VideoReader(tmp_path / "a.mp4")]
    sizes = [(mask.any(1).sum(), mask.any(0).sum()) for mask in white]
    assert sizes == [(64, 128), (64, 64), (32, 128), (4, 128)] and white[1][:, 32:96].all()
