import gc
import io
import struct
import zlib

import besra
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest


def rows(found):
    return [(d.label, d.score, d.box) for d in found]


def rgb_of(image, detector):
    """The pixels as Besra reads them."""
    return besra.draw(image, detector.detect(np.zeros((2, 2), np.uint8)))


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


VIEWS = {
    "slice": (lambda a: a[10:390, 7:293], False),
    "reversed channels": (lambda a: a[..., ::-1].copy()[..., ::-1], False),
    "sliced and reversed": (lambda a: a[..., ::-1].copy()[3:, 5:-9, ::-1], False),
    "bottom up": (lambda a: a[::-1], False),
    "every other row": (lambda a: a[::2], False),
    "read-only": (lambda a: np.frombuffer(a.tobytes(), np.uint8).reshape(a.shape), False),
    "mirrored": (lambda a: a[:, ::-1], True),
    "every other column": (lambda a: a[:, ::2], True),
    "planar": (lambda a: a.transpose(2, 0, 1).copy().transpose(1, 2, 0), True),
    "one channel": (lambda a: a[..., 0], True),
    "three of four": (lambda a: np.dstack([a[..., :1], a])[..., 1:], True),
    "one row repeated": (lambda a: np.broadcast_to(a[300], a.shape), True),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_gives_what_its_packed_copy_does(detector, picture, name):
    make, needs_copy = VIEWS[name]
    view = make(picture)
    expected = rows(detector.detect(view.copy()))
    assert expected
    assert rows(detector.detect(view)) == expected
    assert (rgb_of(view, detector) == np.atleast_3d(view)).all()
    assert besra.Frame(view)._native.copied == needs_copy


def test_every_kind_of_input_gives_the_same(detector, picture, tmp_path):
    path = tmp_path / "é picture.png"
    besra.write_image(path, picture)
    assert (besra.read_image(path) == picture).all()
    images = [
        path,
        str(path),
        path.read_bytes(),
        OnlyDlpack(picture),
        PIL.Image.open(path),
        PIL.Image.fromarray(picture).convert("RGBA"),
        np.dstack([picture, picture[..., :1]]),
        besra.Frame(PIL.Image.fromarray(np.dstack([picture, picture[..., :1]])), "rgba"),
        besra.Frame(picture[..., ::-1], "bgr"),
        besra.Frame(np.dstack([picture[..., :1], picture]), "ARGB"),
    ]
    expected = rows(detector.detect(picture))
    assert [rows(detector.detect(image)) for image in images] == [expected] * len(images)
    assert [rows(found) for found in detector.detect(images)] == [expected] * len(images)
    assert detector.detect([]) == []


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "CMYK", "YCbCr"])
def test_pil_modes_are_read_as_pil_shows_them(detector, picture, mode):
    image = PIL.Image.fromarray(picture[:, :299]).convert(mode)
    assert (rgb_of(image, detector) == np.asarray(image.convert("RGB"))).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_file_and_a_pil_image_are_turned_upright_once(detector, picture, tmp_path, orientation):
    path, exif = tmp_path / "a.png", PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(picture).save(path, exif=exif)
    stored = rows(detector.detect(picture))
    upright = rows(detector.detect(PIL.ImageOps.exif_transpose(PIL.Image.open(path))))
    assert upright != stored
    assert rows(detector.detect(path)) == rows(detector.detect(path.read_bytes())) == upright
    assert rows(detector.detect(PIL.Image.open(path))) == upright


@pytest.mark.parametrize("extension", ["jpg", "tif", "webp"])
def test_a_pil_image_is_turned_as_its_file_is(detector, picture, tmp_path, extension):
    path, exif = tmp_path / f"a.{extension}", PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(picture).save(path, exif=exif)
    assert besra.read_image(path).shape[:2] == picture.shape[1::-1]
    image = PIL.Image.open(path)
    for _ in range(2):
        assert np.abs(rgb_of(image, detector) - besra.read_image(path).astype(int)).max() <= 2


def camera_exif(stored, orientation, tells):
    """With the stored picture's size, or with a thumbnail, which PIL does not write."""
    if tells == "size":
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        exif[0x8769] = {0xA002: stored.width, 0xA003: stored.height}
        return exif.tobytes()
    thumbnail = io.BytesIO()
    stored.resize((40, 30)).save(thumbnail, "JPEG")
    first = struct.pack("<HHHIII", 1, 0x0112, 3, 1, orientation, 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, thumbnail.tell(), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail.getvalue()


@pytest.mark.parametrize(
    ("orientation", "angle", "tells"),
    [(6, -90, "size"), (8, 90, "size"), (6, -90, "thumbnail"), (3, 180, "thumbnail")],
)
def test_a_pil_image_that_was_turned_is_not_turned_again(tmp_path, orientation, angle, tells):
    squares = np.random.default_rng(1).integers(0, 256, (3, 4, 3), np.uint8)
    stored = PIL.Image.fromarray(squares.repeat(20, 0).repeat(20, 1))
    stored.save(tmp_path / "a.png", exif=camera_exif(stored, orientation, tells))
    upright = besra.read_image(tmp_path / "a.png")
    image = PIL.Image.open(tmp_path / "a.png")
    turned = image.rotate(angle, expand=True)
    for same in (image, image.copy(), image.convert("RGB"), turned, turned.convert("RGBA")):
        assert np.array_equal(besra.draw(same, []), upright)
    for half in (image.reduce(2), turned.reduce(2)):
        assert np.array_equal(besra.draw(half, []), upright[::2, ::2])


def deep_png(samples):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4, "big")
        )

    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("opener", [str, lambda path: io.BytesIO(path.read_bytes())])
def test_a_pil_image_has_its_files_depth_until_it_is_changed(tmp_path, opener):
    path, levels = tmp_path / "a.png", np.dstack([LEVELS, LEVELS.T, ~LEVELS])
    path.write_bytes(deep_png(levels.astype("u2") * 16))
    image = PIL.Image.open(opener(path))
    assert (besra.draw(image, []) == levels).all()
    assert np.max(image) == 15
    assert (besra.draw(image, []) == levels).all()
    image.putpixel((0, 0), (200, 200, 200))
    assert (besra.draw(image, []) == np.asarray(image)).all()


def test_a_pil_image_is_not_read_from_a_file_that_took_its_place(tmp_path):
    path, other = tmp_path / "a.tif", tmp_path / "b.tif"
    for name, levels in ((path, LEVELS), (other, ~LEVELS)):
        PIL.Image.fromarray(levels.astype("u2") * 16).save(name, compression="tiff_lzw")
    unloaded, loaded = PIL.Image.open(path), PIL.Image.open(path)
    loaded.load()
    for change in (lambda: other.replace(path), path.unlink):
        change()
        for image in (unloaded, loaded):
            assert (besra.draw(image, []) == LEVELS[..., None]).all()


def test_a_pil_image_gives_the_page_that_it_is_on(tmp_path):
    first, second = (PIL.Image.fromarray(a.astype("u2") * 4) for a in (LEVELS, LEVELS.T))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second], tiffinfo={281: 4095})
    image = PIL.Image.open(tmp_path / "a.tif")
    for page, levels in ((1, LEVELS.T), (0, LEVELS)):
        image.seek(page)
        assert (besra.draw(image, []) == levels[..., None] // 4).all()
        image.load()
        assert (besra.draw(image, []) == levels[..., None] // 4).all()


def test_a_pil_image_of_a_sparse_file_is_black_where_that_is_blank():
    stream = io.BytesIO()
    PIL.Image.fromarray(LEVELS).save(stream, "TIFF", tiffinfo={278: 8})
    tags = PIL.Image.open(stream).tag_v2
    offsets, counts = (struct.pack("<2I", *tags[273]), struct.pack("<2I", *tags[279]))
    content = stream.getvalue().replace(offsets, offsets[:4] + bytes(4))
    content = content.replace(counts, counts[:4] + bytes(4))
    shown = besra.draw(PIL.Image.open(io.BytesIO(content)), [])
    assert (shown == np.where(LEVELS < 128, LEVELS, 0)[..., None]).all()


@pytest.mark.parametrize("extension", ["tif", "jp2"])
def test_a_measured_band_is_no_alpha(tmp_path, extension):
    bands = np.random.default_rng(1).integers(1, 240, (32, 32, 4), np.uint8)
    path = tmp_path / f"a.{extension}"
    PIL.Image.fromarray(bands).save(path)
    for image in (path, PIL.Image.open(path)):
        assert (besra.draw(image, []) == bands[..., :3]).all()


@pytest.mark.parametrize(
    ("mode", "clear"),
    [("RGBA", None), ("LA", None), ("P", 0), ("P", b"\0\x80"), ("L", 0), ("RGB", (0, 0, 0))],
)
def test_a_transparent_pil_image_is_shown_over_white(detector, tmp_path, mode, clear):
    path = tmp_path / "a.png"
    pixels = np.random.default_rng(1).integers(0, 256, (5, 7, 4), np.uint8)
    pixels[0, 0] = 0
    options = {} if clear is None else {"transparency": clear}
    image = PIL.Image.fromarray(pixels)
    (image if clear is None else image.convert("RGB")).convert(mode).save(path, **options)
    shown = rgb_of(PIL.Image.open(path), detector)
    assert (shown[0, 0] == 255).all()
    assert (shown == besra.read_image(path)).all()


LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize(
    ("name", "samples", "tags", "expected"),
    [
        ("a.png", LEVELS.astype("u2") * 16, {}, LEVELS),
        ("a.tif", (LEVELS.astype("u2") * 8 + 29000).astype(">u2"), {}, LEVELS),
        ("a.tif", LEVELS.astype("u2") * 4, {281: 4095}, LEVELS // 4),
        ("a.tif", LEVELS.astype("i4") * 1000 - 5000, {}, LEVELS),
        ("a.tif", LEVELS.astype("f4") / 255, {}, LEVELS),
        ("a.tif", np.where(LEVELS == 9, 1e6, LEVELS).astype("f4"), {42113: "1e6"}, None),
    ],
)
def test_a_deep_pil_image_is_shown_as_its_file_is(
    detector, tmp_path, name, samples, tags, expected
):
    expected = np.where(LEVELS == 9, 0, LEVELS) if expected is None else expected
    PIL.Image.fromarray(samples).save(tmp_path / name, tiffinfo=tags)
    assert (besra.read_image(tmp_path / name) == expected[..., None]).all()
    assert (rgb_of(PIL.Image.open(tmp_path / name), detector) == expected[..., None]).all()


def test_levels_fix_the_range(tmp_path):
    path = tmp_path / "a.png"
    PIL.Image.fromarray(np.array([[900, 1000, 1020, 1100]], np.uint16)).save(path)
    for source in (path, path.read_bytes()):
        assert besra.read_image(source, levels=(1000, 1051))[0, :, 0].tolist() == [0, 0, 100, 255]
        assert next(besra.ImageReader(source, levels=(1000, 1051)))[0, 2, 0] == 100
    with pytest.raises(besra.Error, match="levels are a low number"):
        besra.read_image(path, levels=(5, 5))


@pytest.mark.parametrize("extension", ["tif", "png", "gif", "webp"])
def test_a_reader_gives_every_page(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    colors = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    first, *rest = (PIL.Image.new("RGB", (5, 4), color) for color in colors)
    first.save(path, save_all=True, append_images=rest, lossless=True)
    for reader in (besra.ImageReader(str(path)), besra.ImageReader(path.read_bytes())):
        gc.collect()
        assert (reader.page_count, reader.is_animation) == (3, extension != "tif")
        assert [tuple(page[3, 4]) for page in reader] == colors
        assert list(reader) == []


def test_a_pil_image_too_large_for_one_block_is_read(detector):
    image = PIL.Image.new("RGB", (2500, 2000), (1, 2, 3))
    assert (rgb_of(image, detector) == (1, 2, 3)).all()


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack, PIL.Image.fromarray])
def test_a_frame_refers_to_its_pixels_and_keeps_them(detector, wrap):
    pixels = np.zeros((64, 96, 3), np.uint8)
    image = wrap(pixels)
    frame = besra.Frame(image)
    pixels[..., 0] = 255
    if isinstance(image, PIL.Image.Image):
        image.paste((255, 0, 0), (0, 0, 96, 64))
    del image, pixels
    gc.collect()
    assert len(detector.detect(frame)) == 6


def test_planes_may_be_separate_padded_or_stacked(detector):
    random = np.random.default_rng(1)
    y, u, v = (random.integers(0, 256, s, np.uint8) for s in [(6, 8), (3, 4), (3, 4)])
    expected = rgb_of(besra.Frame([y, u, v], "i420"), detector)
    nv12 = np.vstack([y, np.dstack([u, v]).reshape(3, 8)])
    i420 = np.concatenate([y, u, v], axis=None).reshape(9, 8)

    def padded(plane):
        return np.pad(plane, [(0, 0), (0, 5)])[:, :-5]

    frames = [
        besra.Frame([padded(y), np.dstack([v, u])], "nv21"),
        besra.Frame(nv12, "nv12"),
        besra.Frame(padded(nv12), "nv12"),
        besra.Frame(nv12[::-1].copy()[::-1], "nv12"),
        besra.Frame(i420, "i420"),
        besra.Frame(padded(i420), "i420"),
        besra.Frame(np.vstack([y, nv12[6:].repeat(2, axis=0)]), "nv16"),
    ]
    for frame in frames:
        assert (rgb_of(frame, detector) == expected).all()
    full = rgb_of(besra.Frame(nv12, "nv12", color_space="bt709-full"), detector)
    assert (full != expected).any()


def zeros(*shape):
    return np.zeros(shape, np.uint8)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((np.zeros((4, 4, 3), np.float32),), "uint8"),
        ((zeros(3, 64, 64),), r"not \(3, 64, 64\)"),
        ((zeros(1, 4, 4, 3),), "shape"),
        ((zeros(0, 4, 3),), "no pixels"),
        ((zeros(4, 4, 3), "rgba"), "4 rows of 16 bytes, not 4 of 12"),
        ((zeros(4, 4, 3), "jpeg"), "expected one of"),
        ((zeros(7, 4), "nv12"), "list of planes"),
        (([zeros(5, 5), zeros(2, 4)], "nv12"), "3 rows of 6 bytes"),
        (([zeros(4, 4), zeros(2, 2)], "i420"), "3 planes"),
        (("missing.jpg",), "missing.jpg"),
    ],
)
def test_wrong_images_are_refused(arguments, words):
    with pytest.raises(besra.Error, match=words):
        besra.Frame(*arguments)


@pytest.mark.parametrize("image", [None, 3, {"a": 1}])
def test_other_objects_are_type_errors(detector, image):
    with pytest.raises(TypeError, match="an image is"):
        detector.detect(image)


def test_drawing_leaves_the_original_alone(detector, picture):
    original = picture.copy()
    drawn = besra.draw(picture, detector.detect(picture))
    assert drawn.shape == picture.shape and (drawn != picture).any()
    assert (picture == original).all()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_pinned_array_is_an_image_like_any_other(model, picture, device):
    try:
        frames = besra.pinned((2, *picture.shape), device=device)
    except besra.Error as error:
        if error.code != besra.ErrorCode.DEVICE_UNAVAILABLE:
            raise
        pytest.skip(f"needs a GPU: {error}")
    assert frames.dtype == np.uint8 and not frames.any()
    frames[1] = picture
    second = frames[1]
    del frames
    gc.collect()
    detector = besra.Detector(model, device=device)
    assert rows(detector.detect(second)) == rows(detector.detect(picture)) != []


def test_a_pinned_array_has_the_type_and_shape_that_were_asked_for():
    floats = besra.pinned(5, np.float32, device="cpu")
    assert (floats.dtype, floats.shape) == (np.float32, (5,))
    for shape, dtype in [((2,), np.complex64), ((2,), ">f4"), ((-1,), np.uint8)]:
        with pytest.raises(besra.Error):
            besra.pinned(shape, dtype, device="cpu")
