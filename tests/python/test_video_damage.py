"""Damage ends in an error after the frames that can be had, and what is healthy in none."""

import zlib

import besra
import pytest
from films import busy_film, detect, ffmpeg, first_frame, read

X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:pools=none:keyint=12"
OPEN_GOP = "-c:v libx264 -x264-params open-gop=1:keyint=12:min-keyint=12:b-adapt=0:scenecut=0"
KINDS = {
    "h264.ts": "-c:v libx264 -g 12",
    "h264.m2ts": "-c:v libx264 -g 12",
    "open.ts": OPEN_GOP,
    "hevc.ts": X265,
    "mpeg2.ts": "-c:v mpeg2video -bf 2 -q:v 2",
    "mpeg2.mpg": "-c:v mpeg2video -bf 2 -q:v 2",
    "h264.mp4": "-c:v libx264 -g 12 -movflags faststart",
    "open.mp4": OPEN_GOP + " -movflags faststart",
    "hevc.mp4": X265 + " -movflags faststart",
    "fragments.mp4": "-c:v libx264 -g 12 -movflags frag_keyframe+empty_moov",
    "h264.mkv": "-c:v libx264 -g 12",
    "vp8.webm": "-c:v libvpx -g 12",
    "h264.flv": "-c:v libx264 -g 12 -c:a aac",
    "mpeg4.avi": "-c:v mpeg4 -bf 2 -q:v 2",
    "mjpeg.avi": "-c:v mjpeg",
}


@pytest.fixture(scope="module", params=KINDS)
def whole(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / request.param
    return busy_film(path, KINDS[request.param], sound=True)


def changed(path, folder, content):
    (folder / path.name).write_bytes(content)
    return folder / path.name


def frames_by_ffmpeg(path):
    pixels = ffmpeg(
        "-v", "quiet", "-i", path, "-vsync", "0", "-f", "rawvideo", "-pix_fmt", "gray", "-"
    )
    return len(pixels) // (192 * 128)


def test_a_whole_file_is_healthy(whole):
    assert read(whole) == (frames_by_ffmpeg(whole), "")


@pytest.mark.parametrize("share", [0.45, 0.6, 0.75])
def test_a_cut_is_an_error(whole, tmp_path, share):
    content = whole.read_bytes()
    count, error = read(changed(whole, tmp_path, content[: int(len(content) * share) | 1]))
    assert 10 < count < 50 and whole.name in error


def test_a_download_that_was_left_half_filled_is_an_error(whole, tmp_path):
    content = whole.read_bytes()
    count, error = read(
        changed(whole, tmp_path, content[: len(content) // 2].ljust(len(content), b"\0"))
    )
    assert 10 < count < 50 and whole.name in error


@pytest.mark.parametrize("flags", ["-ss 0.7 -i {} -c copy", "-i {} -ss 0.3 -c copy -copyinkf"])
def test_a_piece_that_was_copied_out_is_healthy(whole, tmp_path, flags):
    """These leave edit lists, open GOPs, and starts between key frames."""
    piece = tmp_path / whole.name
    ffmpeg("-v", "quiet", *(word.format(whole) for word in flags.split()), piece)
    count, error = read(piece)
    assert count >= 12 and error == ""


@pytest.mark.parametrize("name", ["h264.ts", "open.ts", "hevc.ts", "mpeg2.ts"])
def test_a_transport_stream_may_start_anywhere_and_be_joined_but_not_lose_packets(tmp_path, name):
    path = busy_film(tmp_path / name, KINDS[name])
    content = path.read_bytes()
    whole_frames = {zlib.crc32(frame.to_rgb()) for frame in besra.VideoReader(path)}
    middle = len(content) // 188 // 2 * 188
    for start in range(188 * 5, middle, 188 * 13):
        count, error = read(changed(path, tmp_path, content[start:]))
        assert count >= 12 and error == "", start
        assert zlib.crc32(first_frame(tmp_path / name)) in whole_frames, start
    assert read(changed(path, tmp_path, content * 2)) == (100, "")
    for lost in (3, 20):
        count, error = read(
            changed(path, tmp_path, content[:middle] + content[middle + 188 * lost :])
        )
        assert count > 30 and "is damaged" in error


def test_a_varying_frame_rate_is_healthy(tmp_path):
    flags = "-vf select=lt(mod(n\\,20)\\,5) -vsync vfr"
    for name in ("a.mp4", "a.mkv", "a.ts", "a.avi"):
        assert read(busy_film(tmp_path / name, flags)) == (15, "")


@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.avi", "mjpeg.avi", "mpeg2.mpg"])
def test_garbled_pictures_give_status_1_unless_the_source_is_live(program, model, tmp_path, name):
    path = busy_film(tmp_path / name, KINDS[name])
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 1500] = bytes(1500)
    path.write_bytes(content)
    records, errors = detect(program, model, path, status=1)
    assert len(records) > 40 and f"{name}: is damaged" in errors
    assert "the stream ended" in read(path, live=True, reconnects=0)[1]
