"""Damage ends in an error after the frames that can be had, and what is healthy in none."""

import struct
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
    "h264.avi": "-c:v libx264 -g 12",
    "mpeg2.vob": "-c:v mpeg2video -q:v 2",
    "mpeg2.mxf": "-c:v mpeg2video -q:v 2 -g 1 -ar 48000",
    "wmv2.wmv": "-c:v wmv2",
    "vp8.ogv": "-c:v libvpx -g 12",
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


@pytest.mark.parametrize("name", ["h264.ts", "h264.m2ts", "mpeg2.vob", "h264.avi", "wmv2.wmv"])
def test_padding_is_healthy(tmp_path, name):
    path = busy_film(tmp_path / name, KINDS[name], sound=True)
    for size in (100, 4096):
        assert read(changed(path, tmp_path, path.read_bytes() + bytes(size))) == (50, "")


@pytest.mark.parametrize("name", ["h264.m2ts", "mpeg2.vob"])
def test_a_cut_within_the_sound_is_an_error(tmp_path, name):
    path = busy_film(tmp_path / name, KINDS[name], sound=True)
    content = path.read_bytes()
    sound = content.index(b"\0\0\1\xc0", len(content) // 2)
    assert "cut short" in read(changed(path, tmp_path, content[: sound - sound % 192 + 384]))[1]


@pytest.mark.parametrize(
    "name, mark",
    [
        ("mjpeg.avi", b"00dc"),
        ("mpeg2.mxf", bytes.fromhex("060e2b34020501010d01030104010100")),
        ("vp8.ogv", b"OggS"),
    ],
)
@pytest.mark.parametrize("is_filled", [False, True])
def test_a_cut_between_frames_is_an_error_if_the_format_tells(tmp_path, name, mark, is_filled):
    path = busy_film(tmp_path / name, KINDS[name])
    content = path.read_bytes()
    part = content[: content.index(mark, len(content) // 2)].ljust(len(content) * is_filled, b"\0")
    count, error = read(changed(path, tmp_path, part))
    assert 10 < count < 50 and "cut short" in error


@pytest.mark.parametrize("name", ["a.gif", "a.y4m"])
def test_a_frame_that_is_begun_and_not_finished_is_an_error(tmp_path, name):
    path = busy_film(tmp_path / name)
    assert read(path) == (50, "")
    assert read(changed(path, tmp_path, path.read_bytes()[:-100]))[1]


@pytest.mark.parametrize(
    "name, flags",
    [("a.mjpeg", ""), ("a.mov", "-c:v mjpeg -movflags faststart"), ("a.ivf", "-c:v libvpx")],
)
def test_a_last_frame_that_turns_to_zeros_is_an_error(tmp_path, name, flags):
    path = busy_film(tmp_path / name, flags)
    assert read(changed(path, tmp_path, path.read_bytes()[:-100] + bytes(100)))[1]


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "fragments.mp4", "wmv2.wmv", "h264.avi"])
def test_zeros_are_an_error_wherever_they_start(tmp_path, name):
    path = busy_film(tmp_path / name, KINDS[name], sound=not name.endswith("ts"))
    content = path.read_bytes()
    for size in range(len(content) // 3, len(content) * 9 // 10, len(content) // 30):
        part = content[: size - size % 188 + 94].ljust(len(content), b"\0")
        assert read(changed(path, tmp_path, part))[1], size


def test_a_cut_within_the_header_of_a_tag_is_an_error(tmp_path):
    path = busy_film(tmp_path / "a.flv")
    content, at = path.read_bytes(), 13
    for _ in range(20):
        at += 15 + int.from_bytes(content[at + 1 : at + 4], "big")
    assert "cut short" in read(changed(path, tmp_path, content[: at + 3]))[1]


def test_a_frame_that_only_the_index_has_is_an_error(tmp_path):
    path = busy_film(tmp_path / "a.avi", "-c:v mjpeg")
    content = bytearray(path.read_bytes())
    at = content.index(b"00dc", len(content) // 2)
    content[at : at + 8] = bytes(8)
    count, error = read(changed(path, tmp_path, content))
    assert count == 49 and "lacks frames" in error


@pytest.mark.parametrize("kind", ["avi", "asf", "flv", "matroska", "mxf", "ogg"])
def test_a_file_that_was_written_to_a_pipe_is_healthy(tmp_path, kind):
    codec = ["-c:v", "libvpx"] * (kind == "ogg")
    (tmp_path / "a").write_bytes(
        ffmpeg("-i", busy_film(tmp_path / "a.mp4"), *codec, "-f", kind, "-")
    )
    assert read(tmp_path / "a") == (50, "")


def test_a_whole_avi_file_that_states_too_many_frames_is_healthy(tmp_path):
    path = busy_film(tmp_path / "a.avi")
    content = bytearray(path.read_bytes())
    content[content.index(b"strh") + 40] += 9
    assert read(changed(path, tmp_path, content)) == (50, "")


@pytest.mark.parametrize("name", ["h264.flv", "h264.avi", "wmv2.wmv", "vp8.ogv"])
def test_sound_that_outlasts_the_pictures_is_healthy(tmp_path, name):
    path = busy_film(tmp_path / name, f"{KINDS[name]} -vf trim=end_frame=20", sound=True)
    assert read(path) == (20, "")


def test_an_edit_list_may_hide_a_key_frame_that_is_not_marked(tmp_path):
    whole = busy_film(tmp_path / "whole.mp4", "-c:v mpeg4 -g 25 -bf 2")
    path = tmp_path / "a.mp4"
    ffmpeg("-ss", 0.4, "-i", whole, "-c", "copy", path)
    before = [zlib.crc32(frame.to_rgb()) for frame in besra.VideoReader(path)]
    content = bytearray(path.read_bytes())
    at = content.rindex(b"stss") + 12
    content[at : at + 8] = struct.pack(">II", 26, 50)
    path.write_bytes(content)
    assert [zlib.crc32(frame.to_rgb()) for frame in besra.VideoReader(path)] == before
    assert len(before) == 40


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
