"""Sources' streams, names and options."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import besra
import pytest
from films import busy_film, ffmpeg, film, first_frame, read


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    return film(tmp_path_factory.mktemp("red") / "a.mp4", 0, 10)


@pytest.fixture(scope="module")
def both(red):
    """FFmpeg's arguments for a red stream of 10 frames, and a green one of 7."""
    green = film(red.with_name("green.mp4"), 1, 7)
    return "-i", red, "-i", green, "-map", "0", "-map", "1", "-c", "copy"


@pytest.mark.parametrize("name", ["two.mp4", "two.mkv", "two.ts"])
def test_each_video_stream_can_be_read_and_none_is_left_out_in_silence(
    both, tmp_path, caplog, name
):
    path = tmp_path / name
    ffmpeg(*both, path)
    assert besra.count_video_streams(path) == 2
    reader = besra.VideoReader([path, path], streams=[0, 1])
    seen = sorted((frame.source, frame.to_rgb()[32, 32].argmax()) for frame in reader)
    assert seen == [(0, 0)] * 10 + [(1, 1)] * 7 and caplog.text == ""
    assert [(s.name, s.stream) for s in map(reader.status, (0, 1))] == [
        (str(path), 0),
        (str(path), 1),
    ]
    assert read(path) in [(10, ""), (7, "")] and caplog.text.count("has 2 video streams") == 1
    assert "stream 2: has no video stream 2" in read(path, streams=2)[1]


def test_covers_and_renditions_are_no_further_streams(red, both, tmp_path, caplog):
    ffmpeg("-i", red, "-frames", 1, tmp_path / "cover.png")
    covered = "-i", tmp_path / "cover.png", "-i", red, "-map", "0", "-map", "1", "-c", "copy"
    ffmpeg(*covered, "-disposition:0", "attached_pic", tmp_path / "cover.mp4")
    ffmpeg(*covered, tmp_path / "poster.mov")
    ffmpeg(*covered, tmp_path / "poster.mkv")
    ffmpeg(*covered, "-live", 1, tmp_path / "untagged.mkv")
    variants = "-var_stream_map", "v:0 v:1", "-master_pl_name", "all.m3u8", "-b:v", "100k"
    ffmpeg(*both, *variants, tmp_path / "%v.m3u8")
    ffmpeg(*both, tmp_path / "all.mpd")
    for name in ("cover.mp4", "poster.mov", "poster.mkv", "untagged.mkv", "all.m3u8", "all.mpd"):
        count, error = read(tmp_path / name)
        assert (besra.count_video_streams(tmp_path / name), error) == (1, "") and count in (7, 10)
    assert caplog.text == ""


def test_a_poster_that_moves_after_all_is_not_left_out_in_silence(tmp_path):
    slow = "-f", "lavfi", "-i", "color=s=16x16:r=1/250:d=500"
    quick = "-f", "lavfi", "-i", "color=s=32x32:d=260"
    ffmpeg(*quick, *slow, "-map", "0", "-map", "1", "-c:v", "mjpeg", tmp_path / "a.mkv")
    count, error = read(tmp_path / "a.mkv")
    assert count == 6500 and "further video stream" in error


def test_a_stream_that_begins_midway_is_not_left_out_in_silence(tmp_path):
    parts = [
        busy_film(tmp_path / "a.ts", f"-c:v libx264 -mpegts_start_pid {pid}", 200).read_bytes()
        for pid in (256, 512)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    options = {"input_options": {"probesize": 20000}}
    assert besra.count_video_streams(tmp_path / "a.ts", **options) == 1
    assert "further video stream" in read(tmp_path / "a.ts", **options)[1]


def test_no_two_sources_share_a_name(red):
    sources = ["none://h/a?key=1", "none://h/a?key=2", "none://h/a?key=3", red, red, red]
    reader = besra.VideoReader(sources, names=["", None, "door", None, None, "none://h/a#2"])
    names = ["none://h/a", "none://h/a#3", "door", str(red), f"{red}#2", "none://h/a#2"]
    assert [reader.status(i).name for i in range(6)] == names
    for names, message in [(["a", "a"], "two sources are named 'a'"), (["a"], "have 1 names")]:
        with pytest.raises(besra.Error, match=message):
            besra.VideoReader([red, red], names=names)


def test_an_input_option_of_no_use_is_refused(red):
    with pytest.raises(besra.Error, match="no input option 'rtsp_transprot'") as caught:
        besra.VideoReader(red, input_options={"rtsp_transprot": "tcp"})
    assert caught.value.code == besra.ErrorCode.INVALID_ARGUMENT
    for name, value in [("rtsp_transport", "tcp"), ("tls_verify", 0), ("video_size", "64x64")]:
        count, error = read(red, input_options={name: value})
        assert count == 0 and f"'{name}' is of no use" in error
    assert read(red, input_options={"ignore_editlist": 1}) == (10, "")


def test_an_option_for_one_source_is_not_held_against_another(red, tmp_path):
    ffmpeg("-i", red, "-c", "copy", tmp_path / "a.ts")
    assert read([red, tmp_path / "a.ts"], input_options={"ignore_editlist": 1}) == (20, "")


def test_a_device_is_waited_for_and_a_file_is_not(tmp_path, caplog):
    assert "No such file" in read(tmp_path / "a.mp4", reconnects=1)[1]
    assert caplog.text == ""
    assert "No such file" in read("/dev/v4l/by-id/unplugged", reconnects=1)[1]
    assert "waiting for it" in caplog.text


def test_where_nvdec_cannot_start_all_threads_decode_and_a_warning_says_so(red, tmp_path):
    """With a driver whose calls do nothing, and without NVDEC's library, as in many containers."""
    first_frame(red)
    library = re.search(r"/\S*libavutil\S*", Path("/proc/self/maps").read_text())[0]
    calls = set(re.findall(rb"\bcu[A-Z]\w+", Path(library).read_bytes()))
    if not calls or not shutil.which("cc") or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs an FFmpeg with CUDA, a C compiler and two cores")
    driver = b"".join(b"int %s(void) { return 0; }\n" % call for call in calls)
    for name, source in [("libcuda.so.1", driver), ("libnvcuvid.so.1", b"int nothing;")]:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, check=True)
    script = (
        "import besra, os, sys, zlib\n"
        "for frame in besra.VideoReader(sys.argv[1], decoder=sys.argv[2]):\n"
        "  if frame.index == 0: print(len(os.listdir('/proc/self/task')))\n"
        "  print(frame.time, zlib.crc32(frame.to_rgb().tobytes()))"
    )
    command = [sys.executable, "-c", script, busy_film(tmp_path / "a.mp4")]
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    cpu, cuda = (
        subprocess.run(
            [*command, name], env=environment, capture_output=True, text=True, check=True
        )
        for name in ("cpu", "cuda")
    )
    assert cuda.stdout == cpu.stdout and len(cpu.stdout.splitlines()) == 51
    assert cuda.stderr.count("\n") == 1 and "on the CPU: NVDEC cannot" in cuda.stderr
