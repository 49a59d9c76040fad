"""Has other programs write pictures of every kind, and compares what Besra reads in them.

    cmake --build --preset release --target image_probe
    python tests/oracles/image_files.py PHOTO

It needs numpy, pillow, pillow-heif, tifffile, imagecodecs and rasterio, and Debian's imagemagick,
libavif-bin, libheif-examples, libjxl-tools and libgs-common. PHOTO should reach black and white.
"""

import ctypes
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
import rasterio
import tifffile
from PIL import Image, ImageCms, ImageOps, ImageSequence

PROBE = ctypes.CDLL(str(Path(__file__).parents[2] / "build/release/test-bin/image_probe.so"))
PROFILES = Path("/usr/share/color/icc/ghostscript")
FOLDER = tempfile.TemporaryDirectory()
PHOTO = Image.open(sys.argv[1]).convert("RGB").resize((202, 150))
RGB = np.asarray(PHOTO)
GREY = np.asarray(ImageOps.autocontrast(PHOTO.convert("L")))
ALPHA = np.linspace(0, 255, 202).astype(np.uint8)[None].repeat(150, 0)
RGBA = np.dstack([RGB, ALPHA])

# A file, its right pages, and the mean and the greatest difference allowed.
Case = tuple[Path, list[Any], float, int]
EXACT, ROUNDED, LOSSY = (0, 0), (0.6, 1), (2.5, 255)


def at(name: str) -> Path:
    return Path(FOLDER.name, name)


def run(command: str) -> None:
    subprocess.run(command.split(), cwd=FOLDER.name, check=True, capture_output=True)


def shown(picture: Any) -> Any:
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]


def as_pillow_shows(path: Path) -> list[Any]:
    return [shown(ImageOps.exif_transpose(p)) for p in ImageSequence.Iterator(Image.open(path))]


def besra_pages(path: Path) -> list[Any]:
    room, sizes = np.empty(1 << 24, np.uint8), np.zeros((64, 2), np.int32)
    pointers = (array.ctypes.data_as(ctypes.c_void_p) for array in (room, sizes))
    sizes = sizes[: PROBE.decode_pages(bytes(path), *pointers)]
    parts = np.split(room, np.cumsum(3 * sizes.prod(1)))
    return [part.reshape(h, w, 3) for part, (w, h) in zip(parts, sizes, strict=False)]


def pillow() -> Iterator[Case]:
    kinds = {
        "jpg": "L RGB CMYK",
        "png": "1 L LA P RGB RGBA",
        "webp": "RGB RGBA",
        "bmp": "1 L P RGB",
        "tiff": "1 L LA P PA RGB RGBA CMYK YCbCr",
        "gif": "1 L P RGBA",
        "ppm": "1 L RGB",
        "jp2": "L LA RGB RGBA CMYK",
        "j2k": "L LA RGB RGBA",
        "avif": "L RGB RGBA",
        "heic": "L RGB RGBA",
    }
    for extension, modes in kinds.items():
        turns = [1] if extension in ("bmp", "gif", "ppm", "jp2", "j2k") else range(1, 9)
        for mode, turn in itertools.product(modes.split(), turns):
            path, exif = at(f"{mode}-{turn}.{extension}"), Image.Exif()
            exif[0x112] = turn
            image = Image.fromarray(RGBA).convert(mode)
            options = {"compression": "tiff_lzw"} if extension == "tiff" else {}
            image.save(path, exif=exif.tobytes(), **options)
            yield (
                path,
                as_pillow_shows(path),
                *(LOSSY if extension in ("avif", "heic") else ROUNDED),
            )


def animations() -> Iterator[Case]:
    frames = [Image.fromarray(RGBA).copy() for _ in range(4)]
    for i, frame in enumerate(frames):
        frame.paste((250, 60 * i, 0, 255), (30 * i, 20, 30 * i + 40, 70))
    kinds: list[tuple[str, dict[str, Any]]] = [("gif", {"disposal": i}) for i in (1, 2)]
    kinds += [("png", {"disposal": i}) for i in range(3)]
    kinds += [(name, {}) for name in ("webp", "tiff", "avif", "heic")]
    for i, (extension, options) in enumerate(kinds):
        path = at(f"frames-{i}.{extension}")
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=40, **options)
        yield path, as_pillow_shows(path), *(LOSSY if extension in ("avif", "heic") else ROUNDED)
    PHOTO.save(at("views.mpo"), save_all=True, append_images=[ImageOps.mirror(PHOTO)] * 2)
    yield at("views.mpo"), as_pillow_shows(at("views.mpo")), *EXACT
    run("cjxl frames-2.png frames.jxl -d 0 -e 1")
    right = imagecodecs.jpegxl_decode(at("frames.jxl").read_bytes())
    yield at("frames.jxl"), list(map(shown, right)), *ROUNDED
    run("heif-enc -A -q 95 RGB-1.png L-1.png -o two.avif")
    yield at("two.avif"), [RGB, shown(PHOTO.convert("L"))], *LOSSY


def tiffs() -> Iterator[Case]:
    depths = {
        "u8": lambda a: a,
        "i8": lambda a: (a.astype("i2") - 128).astype("i1"),
        "u16": lambda a: a.astype("u2") * 257,
        "10-in-16": lambda a: a.astype("u2") * 4,
        "14-in-16": lambda a: a.astype("u2") * 64,
        "i16": lambda a: (a.astype("i4") * 256 - 32768).astype("i2"),
        "thermal": lambda a: a.astype("u2") * 8 + 29000,
        "u32": lambda a: a.astype("u4") * 0x01010101,
        "i32": lambda a: a.astype("i4") * 1000 - 70000,
        "f16": lambda a: (a / 255).astype("f2"),
        "f32": lambda a: a.astype("f4"),
        "celsius": lambda a: a / 10 - 5,
    }
    layouts: list[dict[str, Any]] = [
        {"rowsperstrip": 7, "byteorder": ">"},
        {"tile": (64, 48), "compression": "zlib", "predictor": True},
        {"tile": (32, 32), "planarconfig": "separate", "compression": "zstd", "bigtiff": True},
    ]
    for (name, widen), (i, layout) in itertools.product(depths.items(), enumerate(layouts)):
        for bands, photometric in [(1, "minisblack"), (3, "rgb"), (3, "minisblack"), (8, None)]:
            right = GREY if bands == 1 else RGB
            data = widen(right if bands < 8 else np.dstack([RGB, ~RGB, GREY, GREY]))
            options = {"planarconfig": "contig", **layout}
            if bands == 1:
                del options["planarconfig"]
            elif options["planarconfig"] == "separate":
                data = data.transpose(2, 0, 1)
            path = at(f"{name}-{i}-{bands}-{photometric}.tif")
            tifffile.imwrite(path, data, photometric=photometric or "minisblack", **options)
            yield path, [shown(right)], *ROUNDED
    for compression in ("jpeg", "webp"):
        path = at(f"{compression}.tif")
        tifffile.imwrite(path, RGB, tile=(64, 64), compression=compression)
        yield path, [tifffile.imread(path)], *LOSSY
    for name in ("u8", "14-in-16", "f16"):
        tifffile.imwrite(at("infrared.tif"), depths[name](np.dstack([RGB, GREY // 2])))
        yield at("infrared.tif"), [RGB], *ROUNDED
    stack = np.stack([GREY, ~GREY, GREY[::-1], GREY, ~GREY])
    for imagej in (False, True):
        tifffile.imwrite(at("stack.tif"), stack.astype("u2") * 257, imagej=imagej, truncate=True)
        yield at("stack.tif"), list(map(shown, stack)), *EXACT
    tifffile.imwrite(at("white.tif"), ~GREY.astype("u2") << 4 & 4095, photometric="miniswhite")
    yield at("white.tif"), [shown(GREY)], *ROUNDED


def gdal() -> Iterator[Case]:
    def write(name: str, data: Any, **options: Any) -> Any:
        size = {"width": 202, "height": 150, "count": len(data), "dtype": data.dtype}
        place = {"crs": "EPSG:3857", "transform": rasterio.Affine(2, 0, 0, 0, -2, 0)}
        file = rasterio.open(at(name), "w", **{"driver": "GTiff", **size, **place, **options})
        file.write(data)
        return file

    planes = RGB.transpose(2, 0, 1)
    for bits in (10, 12, 14):
        write(f"{bits}.tif", planes.astype("u2") << bits - 8, nbits=bits).close()
        yield at(f"{bits}.tif"), [RGB], *EXACT
    with write("overviews.tif", planes, tiled=True, blockxsize=64, blockysize=64) as file:
        file.build_overviews([2, 4])
        file.write_mask(True)
    yield at("overviews.tif"), [RGB], *EXACT
    with write("bgrn.tif", np.stack([*planes[::-1], GREY]).astype("u2") * 16) as file:
        file.colorinterp = [rasterio.enums.ColorInterp[c] for c in ("blue", "green", "red", "gray")]
    yield at("bgrn.tif"), [RGB], *EXACT
    write("infrared.tif", np.stack([*planes, GREY // 2])).close()
    yield at("infrared.tif"), [RGB], *EXACT
    half = RGB * (np.arange(150) < 64)[:, None, None]
    write("sparse.tif", half.transpose(2, 0, 1), crs=None, transform=None, sparse_ok=True).close()
    yield at("sparse.tif"), [half], *EXACT
    for blank in (-9999, np.nan, float(np.finfo("f4").min)):
        heights, right = GREY.astype("f4") * 3 + 1000, GREY.copy()
        heights[:32, :32], right[:32, :32] = blank, 0
        tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
        write("holes.tif", heights[None], nodata=blank, **tiles).close()
        yield at("holes.tif"), [shown(right)], *ROUNDED


def imagemagick() -> Iterator[Case]:
    Image.fromarray(RGBA).save(at("rgba.png"))
    PHOTO.save(at("rgb.png"))
    Image.fromarray(GREY).save(at("grey.png"))
    for depth, extension in itertools.product((8, 10, 12, 16), ("tif", "ppm", "pam", "jp2", "png")):
        for source, right in (("rgb", RGB), ("grey", GREY), ("rgba", RGBA)):
            if (source, extension) != ("rgba", "ppm"):
                run(f"convert {source}.png -depth {depth} {source}{depth}.{extension}")
                yield at(f"{source}{depth}.{extension}"), [shown(right)], *ROUNDED
    for name, options, right in [
        ("a.bmp", "rgba.png", RGBA),
        ("a.pfm", "rgb.png", RGB),
        ("grey.pfm", "grey.png -endian LSB", GREY),
        ("text.ppm", "rgb.png -compress none", RGB),
        ("text.pgm", "grey.png -depth 16 -compress none", GREY),
        ("24.tif", "rgb.png -depth 24", RGB),
        (
            "float.tif",
            "rgba.png -define quantum:format=floating-point -depth 32 -compress zip",
            RGBA,
        ),
        ("associated.tif", "rgba.png -define tiff:alpha=associated -depth 16", RGBA),
        ("cmyk.pam", "rgb.png -colorspace CMYK", RGB),
        ("cmyk.tif", "rgb.png -colorspace CMYK -depth 16", RGB),
    ]:
        run(f"convert {options} {name}")
        yield at(name), [shown(right)], *ROUNDED
    for name, options in [
        ("runs.bmp", "-colors 200 -compress RLE"),
        ("woven.gif", "-interlace GIF"),
        ("text.pbm", "-compress none"),
        ("fax.tif", "-monochrome -compress Group4"),
        ("4-bits.tif", "-colors 16 -depth 4"),
    ]:
        run(f"convert rgb.png {options} {name}")
        yield at(name), as_pillow_shows(at(name)), *ROUNDED


def encoders() -> Iterator[Case]:
    for depth, source in itertools.product((8, 10, 12), ("rgb", "rgba", "grey")):
        right = [shown(Image.open(at(f"{source}.png")))]
        for i, options in enumerate(["", "-r limited --cicp 1/13/1", "-p"]):
            name = f"{source}{depth}-{i}.avif"
            run(f"avifenc -s 10 --min 0 --max 4 -d {depth} {options} {source}.png {name}")
            yield at(name), right, *LOSSY
    run("avifenc -s 10 -l --crop 10,20,100,60 --irot 1 rgb.png cropped.avif")
    yield at("cropped.avif"), [np.rot90(RGB[20:80, 10:110])], *EXACT
    for source, distance in itertools.product(("rgb.png", "rgba.png", "grey.png"), (0, 0.3)):
        run(f"cjxl {source} {source}{distance}.jxl -d {distance} -e 3")
        yield at(f"{source}{distance}.jxl"), as_pillow_shows(at(source)), *LOSSY
    for source, right in (("a.pfm", RGB), ("RGB-6.jpg", None)):
        run(f"cjxl {source} {source}.jxl -d 0 -e 3")
        yield at(f"{source}.jxl"), as_pillow_shows(at(source)) if right is None else [right], *LOSSY
    # libheif 1.15 refuses to mirror more than 8 bits.
    for turn, (mode, right) in itertools.product(
        (1, 3, 6, 8), {"RGB;16": RGB, "RGBA;16": RGBA, "L;16": GREY}.items()
    ):
        path, exif = at(f"deep-{mode}-{turn}.heic"), Image.Exif()
        exif[0x112] = turn
        wide = (right.astype("u2") * 257).tobytes()
        pillow_heif.encode(mode, PHOTO.size, wide, path, quality=95, exif=exif.tobytes())
        upright = Image.fromarray(right)
        upright.info["exif"] = exif.tobytes()
        yield path, [shown(ImageOps.exif_transpose(upright))], *LOSSY
    for mode, pixels in (("RGB", RGB), ("RGB;16", RGB.astype("u2") * 257)):
        pillow_heif.encode(
            mode, PHOTO.size, pixels.tobytes(), at("grid.heic"), quality=95, tile_size=64
        )
        assert b"grid" in at("grid.heic").read_bytes()
        yield at("grid.heic"), [RGB], *LOSSY
    at("ycc.jp2").write_bytes(
        imagecodecs.jpeg2k_encode(np.asarray(PHOTO.convert("YCbCr")), colorspace="SYCC", mct=False)
    )
    yield at("ycc.jp2"), [RGB], *LOSSY


def colours() -> Iterator[Case]:
    srgb = ImageCms.createProfile("sRGB")
    for name, mode, extensions in [
        ("default_cmyk", "CMYK", "jpg tif"),
        ("rommrgb", "RGB", "jpg png tif webp avif heic"),
    ]:
        profile = str(PROFILES / f"{name}.icc")
        stored = ImageCms.profileToProfile(PHOTO, srgb, profile, outputMode=mode)
        for extension in extensions.split():
            path = at(f"{name}.{extension}")
            stored.save(
                path,
                icc_profile=Path(profile).read_bytes(),
                quality=95 if extension != "tif" else None,
            )
            back = ImageCms.profileToProfile(Image.open(path), profile, srgb, outputMode="RGB")
            yield path, [np.asarray(back)], *LOSSY
    for distance in (0, 0.3):
        run(f"cjxl rommrgb.png wide{distance}.jxl -d {distance} -e 3")
        yield at(f"wide{distance}.jxl"), [RGB], *LOSSY
    PHOTO.save(at("adobe.png"), icc_profile=(PROFILES / "a98.icc").read_bytes())
    yield at("adobe.png"), [RGB], *EXACT

    light = np.where(RGB <= 10, RGB / 255 / 12.92, ((RGB / 255 + 0.055) / 1.055) ** 2.4)
    wide = light @ [[0.6274, 0.0691, 0.0164], [0.3293, 0.9195, 0.0880], [0.0433, 0.0114, 0.8956]]
    root = (wide * 0.0203) ** (2610 / 16384)
    pq = ((107 / 128 + 2413 / 128 * root) / (1 + 2392 / 128 * root)) ** (2523 / 32)
    luminance = (wide * 0.203 @ [0.2627, 0.6780, 0.0593])[..., None] + 1e-12
    scene = wide * 0.203 / luminance ** (1 / 6)
    logarithm = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    hlg = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithm)
    for signal, codes, space in [
        (light, (1, 8, 1), "SRG_Rel_Lin"),
        (pq, (9, 16, 9), "202_Rel_PeQ"),
        (hlg, (9, 18, 9), "202_Rel_HLG"),
    ]:
        samples = np.rint(signal * 65535).astype("u2")
        at("hdr.png").write_bytes(imagecodecs.png_encode(samples))
        run("convert hdr.png hdr.ppm")
        cicp = "/".join(map(str, codes))
        run(f"avifenc -s 10 --min 0 --max 0 -d 12 --cicp {cicp} hdr.png {space}.avif")
        run(f"cjxl hdr.ppm {space}.jxl -d 0 -e 1 -x color_space=RGB_D65_{space}")
        names = ("color_primaries", "transfer_characteristics", "matrix_coefficients")
        options = dict(zip(names, codes, strict=True))
        pillow_heif.encode(
            "RGB;16",
            PHOTO.size,
            samples.tobytes(),
            at(f"{space}.heic"),
            quality=-1,
            chroma=444,
            **options,
        )
        for extension in ("avif", "jxl", "heic"):
            yield at(f"{space}.{extension}"), [RGB], *LOSSY


def main() -> int:
    pillow_heif.register_heif_opener()
    failed = False
    for group in (pillow, animations, tiffs, gdal, imagemagick, encoders, colours):
        count, worst_mean, worst = 0, 0.0, 0
        for path, right, mean_allowed, allowed in group():
            pages = besra_pages(path)
            alike = [p.shape for p in pages] == [r.shape for r in right]
            gaps = np.abs(np.array(pages, int) - right) if alike else np.array([256])
            if gaps.mean() > mean_allowed or gaps.max() > allowed:
                print(f"FAIL {path.name}: {len(pages)} pages, {gaps.mean():.2f}, {gaps.max()}")
                failed = True
            count, worst_mean = count + 1, max(worst_mean, gaps.mean())
            worst = max(worst, gaps.max() if allowed < 255 else 0)
        print(f"{group.__name__}: {count} files; lossless off by {worst}; mean {worst_mean:.2f}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
