"""What `besra detect` makes of videos: their names, their streams and their outputs."""

import functools
import http.server
import signal
import subprocess
import threading

import besra
import numpy as np
import pytest
from films import detect, ffmpeg, film, first_frame, read


def test_the_users_video_and_frames_labels_are_kept_and_besras_own_are_not(
    program, model, tmp_path
):
    source, mine = film(tmp_path / "clip.mov"), film(tmp_path / "clip.mp4", 1)
    before = mine.read_bytes()
    records, errors = detect(program, model, source, "--draw", tmp_path, status=1)
    assert not records and "--overwrite" in errors and mine.read_bytes() == before
    detect(program, model, source, "--draw", tmp_path, "--overwrite")
    assert mine.read_bytes() != before
    assert {r["source"] for r in detect(program, model, tmp_path, "--draw", tmp_path)[0]} == {
        str(source)
    }

    (tmp_path / "clip_000007.txt").write_text("the user's")
    command = [program, "detect", model, source, "--format", "yolo", "--output-dir", tmp_path]
    assert subprocess.run(command).returncode == 1
    assert [path.read_text() for path in tmp_path.glob("*.txt")] == ["the user's"]


def test_every_stream_is_read_under_the_sources_name(program, model, tmp_path):
    red, green, both = film(tmp_path / "r.mp4"), film(tmp_path / "g.mp4", 1), tmp_path / "a.mkv"
    ffmpeg("-i", red, "-i", green, "-map", "0", "-map", "1", "-c", "copy", both)
    records, errors = detect(program, model, f"car={both}", "--draw", tmp_path / "out")
    seen = {(r["source"], r["stream"], r["detections"][0]["label"]) for r in records}
    assert len(records) == 20 and seen == {("car", 0, "red"), ("car", 1, "green")} and not errors
    assert sorted(p.name for p in (tmp_path / "out").glob("*.mp4")) == [
        "car.stream0.mp4",
        "car.stream1.mp4",
    ]
    assert {r["stream"] for r in detect(program, model, both, "--stream", 1)[0]} == {1}


def test_a_folders_videos_and_animations_are_taken_and_a_still_gif_is_a_picture(
    program, model, tmp_path
):
    film(tmp_path / "a.mp4")
    film(tmp_path / "b.gif", flags=())
    film(tmp_path / "c.gif", frames=1, flags=())
    records, errors = detect(program, model, tmp_path)
    assert len(records) == 21 and not errors
    assert [r["source"][-5:] for r in records if "frame" not in r] == ["c.gif"]


def test_a_deepstream_interval_skips_frames(program, model, tmp_path):
    (config := tmp_path / "ds.txt").write_text(
        f"[property]\ncustom-network-config={model}\ninterval=3"
    )
    assert [r["frame"] for r in detect(program, config, film(tmp_path / "a.mp4"))[0]] == [0, 4, 8]


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGKILL])
def test_a_drawn_video_outlasts_the_program_and_can_be_drawn_again(program, model, tmp_path, stop):
    source, out = film(tmp_path / "a.mp4"), tmp_path / "out"
    command = [
        "env",
        "--default-signal",
        program,
        "detect",
        model,
        source,
        "--live",
        "--draw",
        out,
        "--format",
        "jsonl",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        for _ in range(40):
            running.stdout.readline()
        running.send_signal(stop)
        running.communicate()
    assert running.returncode == (0 if stop == signal.SIGHUP else -stop)
    assert read(out / "a.mp4")[0] >= (40 if stop == signal.SIGHUP else 10)
    kept = (out / "a.mp4").read_bytes()
    detect(program, model, source, "--live", "--reconnects", 0, "--draw", out, status=1)
    assert (out / "a.mp4").read_bytes() == kept and read(out / "a.2.mp4")[0] > 0
    detect(program, model, source, "--draw", out)


@pytest.mark.parametrize("depth, low", [("16", 29000), ("12", 0)])
def test_deep_grey_is_scaled_as_a_picture_is(tmp_path, depth, low):
    ramp = np.linspace(0, 1, 64 * 64).reshape(64, 64)
    samples, path = (low + 4095 * ramp).astype("<u2"), tmp_path / "a.mkv"
    source = f"-f rawvideo -pix_fmt gray{depth}le -s 64x64 -i - -c:v ffv1".split()
    ffmpeg(*source, path, pixels=samples.tobytes())
    np.testing.assert_allclose(first_frame(path)[..., 0], 255 * ramp, atol=1.5)
    halved = first_frame(path, levels=(low, low + 2 * 4095))
    np.testing.assert_allclose(halved[..., 0], 127.5 * ramp, atol=1)
    with pytest.raises(besra.Error, match="levels apply only"):
        first_frame(film(tmp_path / "b.mp4"), levels=(0, 1))


def test_a_drawn_video_that_was_trimmed_is_the_users(program, model, tmp_path):
    source, drawn = film(tmp_path / "a.mp4"), tmp_path / "out/a.mp4"
    detect(program, model, source, "--draw", drawn.parent)
    ffmpeg("-i", drawn, "-t", 0.5, "-c", "copy", "-movflags", "+faststart", tmp_path / "cut.mp4")
    (tmp_path / "cut.mp4").replace(drawn)
    assert "--overwrite" in detect(program, model, source, "--draw", drawn.parent, status=1)[1]


def test_a_writer_does_not_replace_a_video_that_is_being_read(tmp_path):
    before = (path := film(tmp_path / "a.mp4")).read_bytes()
    with pytest.raises(besra.Error, match="is being read"), besra.VideoWriter(path) as writer:
        for frame in besra.VideoReader(path):
            writer.write(frame, frame.time)
    assert path.read_bytes() == before


def test_urls_that_are_shown_alike_keep_their_outputs_apart_and_secret(
    program, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("BESRA_CACHE_DIR", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for day in ("monday", "tuesday", "monday"):
            film(tmp_path / f"{day}.mkv")
            url = f"http://me:hunter2@127.0.0.1:{server.server_port}/{day}.mkv?key=hunter2"
            records, errors = detect(program, model, url, "--draw", tmp_path / "out")
            assert len(records) == 10 and "hunter2" not in f"{records}{errors}"
        server.shutdown()
    names = [path.name for path in (tmp_path / "out").glob("*.mp4")]
    assert len(names) == 2 and "hunter2" not in str(names)
