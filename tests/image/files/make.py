"""Writes the files of this folder: the tests' gradient, as other encoders store it.

It needs numpy, pillow, pillow-heif and imagecodecs, and the programs avifenc, heif-enc and cjxl.
"""

import os
import subprocess
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image

os.chdir(Path(__file__).parent)
pillow_heif.register_heif_opener()

down, across = np.mgrid[:18, :24]
down, across = 70 * down // 18, 150 * across // 24
RGBA = np.dstack([20 + across + down, 200 - across, 60 + 2 * down, 10 + across]).astype("u1")
RGB = RGBA[..., :3].copy()
KINDS = {"rgb": RGB, "grey": RGB[..., 0].copy(), "alpha": RGBA}
FIRST, SECOND = Image.fromarray(RGB), Image.fromarray(RGB[::-1, ::-1])
BEST: dict[str, dict[str, Any]] = {
    "heic": {"quality": -1, "chroma": 444},
    "avif": {"quality": 100, "subsampling": "4:4:4"},
    "jp2": {},
}


def run(command: str) -> None:
    subprocess.run(command.split(), check=True, capture_output=True)


def scaled(signal: Any, bits: int) -> Any:
    return np.rint(signal * (2**bits - 1)).astype("u2")


for kind, pixels in KINDS.items():
    for extension, options in BEST.items():
        Image.fromarray(pixels).save(f"{kind}.{extension}", **options)
    Path(f"{kind}.jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, lossless=True))
FIRST.save("rgb.j2k")
Image.fromarray(RGBA).save("alpha.j2k")
Image.fromarray(KINDS["grey"]).save("grey.gif", interlace=True)

# How a camera stores the picture under each of EXIF's orientations.
STORED = [RGB[:, ::-1], RGB[::-1, ::-1], RGB[::-1]]
STORED += [turned.swapaxes(0, 1) for turned in (RGB, *STORED)]
for orientation, pixels in enumerate(STORED, 2):
    exif = Image.Exif()
    exif[0x112] = orientation
    for extension in ("heic", "avif"):
        name = f"turned-{orientation}.{extension}"
        Image.fromarray(pixels).save(name, exif=exif.tobytes(), **BEST[extension])
    Image.fromarray(pixels).save("a.jpg", exif=exif, quality=100, subsampling=0)
    run(f"cjxl a.jpg turned-{orientation}.jxl --jpeg_store_metadata=0")

pillow_heif.encode("RGB;16", (24, 18), scaled(RGB / 255, 16).tobytes(), "deep.heic", **BEST["heic"])
Path("deep.jp2").write_bytes(imagecodecs.jpeg2k_encode(scaled(RGB / 255, 12), bitspersample=12))
Path("signed.jp2").write_bytes(imagecodecs.jpeg2k_encode((RGB.astype("i2") - 128).astype("i1")))
ycc = np.rint(RGB @ [[0.299, -0.1687, 0.5], [0.587, -0.3313, -0.4187], [0.114, 0.5, -0.0813]])
Path("ycc.jp2").write_bytes(
    imagecodecs.jpeg2k_encode((ycc + [0, 128, 128]).astype("u1"), colorspace="SYCC", mct=False)
)
# Past 8 bits, this encoder says that the samples are linear light.
light = scaled(((RGB / 255 + 0.055) / 1.055) ** 2.4, 12)
Path("linear.jxl").write_bytes(imagecodecs.jpegxl_encode(light, lossless=True, bitspersample=12))
Path("a.png").write_bytes(imagecodecs.png_encode(scaled(RGB / 255, 16)))
run("cjxl a.png deep.jxl -d 0")
Path("a.pfm").write_bytes(b"PF\n24 18\n-1.0\n" + (RGB[::-1] / 255).astype("<f4").tobytes())
run("cjxl a.pfm float.jxl -d 0 -x color_space=RGB_D65_SRG_Rel_SRG")
# The start of a codestream of 20000 by 20000 pixels, with all else as the defaults.
Path("huge.jxl").write_bytes(
    b"\xff\x0a" + (2 << 1 | 19999 << 3 | 1 << 21 | 3 << 24).to_bytes(12, "little")
)

FIRST.save("a.png")
SECOND.save("b.png")
run("avifenc -d 10 --min 0 --max 0 a.png deep.avif")
run("heif-enc -A -L -p chroma=444 -t 8 a.png b.png -o pages.avif")
FIRST.save("pages.heic", save_all=True, append_images=[SECOND], thumbnails=[8], **BEST["heic"])
frames: dict[str, Any] = {"save_all": True, "append_images": [SECOND], "duration": 40}
FIRST.save("frames.avif", **frames, **BEST["avif"])
FIRST.save("frames.webp", **frames, lossless=True)
FIRST.save("a.png", **frames)
run("cjxl a.png frames.jxl -d 0")
Image.fromarray(np.pad(RGB, ((2, 4), (6, 0), (0, 0)))).save("a.png")
run("avifenc -l --crop 6,2,24,18 a.png cropped.avif")
for name in ("a.jpg", "a.pfm", "a.png", "b.png"):
    os.remove(name)
