"""Frames are what a player shows."""

import besra
import numpy as np
import pytest
from films import detect, ffmpeg, ffprobe, film, first_frame, read

KR_KB = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)


def flat_film(path, signal, matrix, flags="", size=(64, 64), bits=8, full=False):
    """One frame of the colour `signal`, whose R'G'B' is from 0 to 1."""
    (kr, kb), (r, g, b) = KR_KB[matrix], signal
    y = kr * r + (1 - kr - kb) * g + kb * b
    yuv = np.array([y, (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)])
    levels = yuv * (2**bits - 1) if full else (yuv * [219, 224, 224] + [16, 0, 0]) * 2 ** (bits - 8)
    levels = np.round(levels + [0, 2 ** (bits - 1), 2 ** (bits - 1)])
    area = size[0] * size[1]
    pixels = levels.repeat([area, area // 4, area // 4]).astype("<u2" if bits > 8 else "u1")
    source = (
        f"-f rawvideo -pix_fmt yuv420p{'10le' * (bits > 8)} -s {size[0]}x{size[1]} {flags} -i -"
    )
    ffmpeg(*source.split(), *f"{flags} -c:v libx264 -qp 0".split(), path, pixels=pixels.tobytes())
    return path


def colour(path):
    return first_frame(path)[20, 20].astype(int)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    "size, matrix, flags",
    [
        ((1280, 720), "bt709", ""),
        ((720, 576), "bt601", ""),
        ((1280, 720), "bt601", "-colorspace smpte170m"),
        ((720, 576), "bt709", "-colorspace bt709"),
    ],
)
def test_a_stream_that_names_no_matrix_has_that_of_its_size(
    tmp_path, size, matrix, flags, bits, full
):
    flags += " -color_range pc" * full
    path = flat_film(tmp_path / "a.mp4", (0.8, 0.2, 0.4), matrix, flags, size, bits, full)
    assert np.abs(colour(path) - [204, 51, 102]).max() <= 3


def pq(nits):
    power = (nits / 10000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000) ** (1 / 1.2 - 1)
    curve = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), curve)


def wide_colour(folder, transfer, nits):
    """What is shown for light in BT.709's primaries."""
    curves = {"smpte2084": pq, "arib-std-b67": hlg, "bt2020-10": lambda n: (n / 203) ** (1 / 2.4)}
    flags = f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}"
    signal = curves[transfer](BT709_TO_BT2020 @ nits)
    return colour(flat_film(folder / "a.mp4", signal, "bt2020", flags, bits=10))


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67", "bt2020-10"])
def test_ordinary_colours_in_hdr_come_out_as_they_were(tmp_path, transfer):
    for levels in np.array([[30, 30, 30], [128, 128, 128], [170, 60, 50], [60, 150, 90]]):
        shown = wide_colour(tmp_path, transfer, 203 * (levels / 255) ** 2.4)
        assert np.abs(shown - levels).max() <= 3


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_highlights_are_compressed_and_not_clipped(tmp_path, transfer):
    white, bright, peak = (wide_colour(tmp_path, transfer, [n] * 3)[1] for n in (203, 400, 1000))
    assert abs(white - 230) <= 2 and white + 10 < bright < peak == 255


def test_a_matrix_that_cannot_be_shown_is_refused(tmp_path):
    path = flat_film(tmp_path / "a.mp4", (1, 0, 0), "bt601", "-colorspace ycgco")
    assert "colour matrix" in read(path)[1]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("squeeze", ["scale=96:128,setsar=2", "scale=192:64,setsar=1/2"])
def test_boxes_and_the_drawn_video_have_square_pixels(program, model, tmp_path, name, squeeze):
    path = film(tmp_path / name, flags=("-vf", squeeze, "-c:v", "libx264", "-pix_fmt", "yuv420p"))
    record = detect(program, model, path, "--draw", tmp_path / "out")[0][0]
    assert (record["width"], record["height"]) == (192, 128)
    assert record["detections"][0]["box"] == [0, 0, 64, 64]
    rows, columns = np.nonzero(first_frame(path)[..., 0] > 115)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (16, 47, 16, 47)
    drawn = ffprobe(tmp_path / "out/a.mp4")["streams"][0]
    assert (drawn["width"], drawn["height"], drawn["sample_aspect_ratio"]) == (192, 128, "1:1")


def test_pixels_are_made_square_before_a_frame_is_turned(tmp_path):
    path = film(tmp_path / "a.mp4", flags=("-vf", "scale=96:128,setsar=2", "-pix_fmt", "yuv420p"))
    upright, content = first_frame(path), bytearray(path.read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(content)
    assert np.array_equal(first_frame(path), np.rot90(upright, -1))


def moving_bar(path, flags, zoom=1):
    """Each field has the bar 8 pixels further right."""
    pixels = np.zeros((6, 64, 192 * zoom), np.uint8)
    for field in range(12):
        pixels[field // 2, field % 2 :: 2, 8 * field : 8 * field + 32] = 255
    source = f"-f rawvideo -pix_fmt gray -s {192 * zoom}x64 -i -"
    ffmpeg(*source.split(), *flags.split(), path, pixels=pixels.tobytes())
    return path


INTERLACED = "-vf setfield=tff -pix_fmt yuv420p -flags +ildct+ilme -qmax 2"


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_an_interlaced_frame_shows_its_first_field(tmp_path, codec):
    frames = list(besra.VideoReader(moving_bar(tmp_path / "a.ts", f"{INTERLACED} -c:v {codec}")))
    assert [round(frame.time * 25) for frame in frames] == list(range(6))
    for frame in frames[1:-1]:
        for row in frame.to_rgb()[4:-4, :, 0]:
            assert np.array_equal(np.flatnonzero(row > 128), 16 * frame.index + np.arange(32))


def test_a_stream_may_change_its_size_and_its_interlacing(tmp_path):
    plays = [("-pix_fmt yuv420p", 1), (INTERLACED, 1), (INTERLACED, 2), ("-pix_fmt yuv420p", 1)]
    parts = [moving_bar(tmp_path / "a.ts", f"{f} -c:v libx264", z).read_bytes() for f, z in plays]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    widths = [frame.to_rgb().shape[1] for frame in besra.VideoReader(tmp_path / "a.ts")]
    assert widths == [192] * 12 + [384] * 6 + [192] * 6
