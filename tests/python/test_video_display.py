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


def raw_film(path, samples, layout, flags):
    source = f"-f rawvideo -pix_fmt {layout} -s {samples.shape[2]}x{samples.shape[1]} -i -"
    ffmpeg(*source.split(), *flags.split(), path, pixels=samples.tobytes())
    return path


def red_with_alpha(*alphas):
    """A frame for each of `alphas`, which its right half has. The left is transparent."""
    pixels = np.zeros((len(alphas), 64, 64, 4), np.uint8)
    pixels[..., 0], pixels[:, :, 32:, 3] = 200, np.reshape(alphas, (-1, 1, 1))
    return pixels


ALPHA_TRACK = "-filter_complex split[c][a];[a]alphaextract[a] -map [c] -map [a] -cpu-used 8"


@pytest.mark.parametrize(
    "name, flags",
    [
        ("a.mov", "-c:v png"),
        ("a.mov", "-c:v qtrle"),
        ("a.mov", "-c:v prores_ks -pix_fmt yuva444p10le"),
        ("a.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p -lossless 1"),
        ("a.avif", f"{ALPHA_TRACK} -pix_fmt:0 yuv420p -crf 0"),
    ],
)
def test_transparent_video_is_shown_over_white(tmp_path, name, flags):
    path = raw_film(tmp_path / name, red_with_alpha(0, 128, 255), "rgba", flags)
    assert besra.count_video_streams(path) == 1
    shown = np.array([frame.to_rgb() for frame in besra.VideoReader(path)], int)
    assert shown[:, 32, 8].min() >= 254
    assert np.abs(shown[:, 32, 56] - [[255, 255, 255], [227, 127, 127], [200, 0, 0]]).max() <= 3


def test_transparent_hdr_is_tone_mapped(tmp_path):
    tags = "-color_primaries bt2020 -color_trc smpte2084 -c:v ffv1 -pix_fmt"
    clear, opaque = (
        first_frame(raw_film(tmp_path / "a.mkv", red_with_alpha(255), "rgba", f"{tags} {layout}"))
        for layout in ("yuva444p10le", "yuv444p10le")
    )
    assert (
        clear[:, :32].min() == 255 and np.abs(clear[:, 32:] - opaque[:, 32:].astype(int)).max() <= 1
    )


@pytest.mark.parametrize("disposal", [1, 2, 3])
def test_an_animated_gif_agrees_with_its_pictures(tmp_path, disposal):
    image = pytest.importorskip("PIL.Image")
    pixels = red_with_alpha(255, 255, 255)
    pixels[1, :16, :16], pixels[2, 48:, 48:] = (0, 0, 200, 255), 0
    first, *others = map(image.fromarray, pixels)
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, disposal=disposal)
    frames = [frame.to_rgb() for frame in besra.VideoReader(tmp_path / "a.gif")]
    assert np.array_equal(frames, list(besra.ImageReader(tmp_path / "a.gif")))


@pytest.mark.parametrize("codec", ["rawvideo -pix_fmt bgra", "huffyuv", "ffv1"])
def test_a_fourth_byte_that_is_always_0_is_padding(tmp_path, codec):
    path = raw_film(tmp_path / "a.avi", red_with_alpha(0, 255, 0), "rgba", f"-c:v {codec}")
    shown = [frame.to_rgb()[32, 8].tolist() for frame in besra.VideoReader(path)]
    assert shown == [[200, 0, 0], [255, 255, 255], [255, 255, 255]]


@pytest.mark.parametrize("layout", ["rgb48le", "rgba64le"])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_rgb_is_scaled_as_its_still_is(tmp_path, layout, bits):
    samples = np.random.default_rng(0).integers(0, 2**bits, (1, 64, 64, len(layout) - 4), "<u2")
    samples[..., 3:] = 0x8080
    still = raw_film(tmp_path / "a.png", samples, layout, "")
    video = raw_film(tmp_path / "a.mkv", samples, layout, "-c:v ffv1")
    for levels in (None, (100, 3000)):
        shown = first_frame(video, levels=levels)
        assert np.array_equal(shown, besra.read_image(still, levels=levels)) and shown.max() == 255
