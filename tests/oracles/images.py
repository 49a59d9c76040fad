"""Compares Besra's decoders, resizing and pixel formats with OpenCV, Pillow and FFmpeg.

    cmake --build --preset release --target image_probe
    python tests/oracles/images.py [--time PHOTO] [FOLDER_OF_IMAGES...]

It needs numpy, opencv-python-headless, pillow and the ffmpeg program.
"""

import argparse
import ctypes
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

PROBE = ctypes.CDLL(Path(__file__).parents[2] / "build/release/test-bin/image_probe.so")
# In the order of the C++ enumerations. FFmpeg's names, but for AYUV, which older ones lack.
FORMATS = "rgb24 bgr24 rgba bgra argb gray ya8 nv12 nv21 yuv420p nv16 yuyv422 ayuv".split()  # noqa: SIM905
SPACES = [("bt601", "tv"), ("bt601", "pc"), ("bt709", "tv"), ("bt709", "pc")]
FILTERS = ["bilinear", "bicubic", "nearest", "antialias"]
RANDOM = np.random.default_rng(1)
ROOM = np.empty(1 << 28, np.uint8)


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def decode(path):
    size = np.zeros(2, np.int32)
    PROBE.decode(bytes(path), pointer(ROOM), pointer(size))
    return ROOM[: 3 * size.prod()].reshape(size[1], size[0], 3)


def convert(frame, size, new_size, pixel_format=0, space=0, interpolation=0):
    out = np.empty((new_size[1], new_size[0], 3), np.float32)
    PROBE.convert(
        pointer(frame), pixel_format, space, *size, interpolation, *new_size, pointer(out)
    )
    return out


def gap(ours, theirs):
    return int(np.abs(ours.astype(int) - theirs).max()) if ours.shape == theirs.shape else 256


def noise(*shape, low=0, high=256):
    return RANDOM.integers(low, high, shape, np.uint8)


def check_resizing():
    sizes = [((1280, 720), (640, 360)), ((768, 576), (1066, 800)), ((1, 1), (5, 3))]
    sizes += RANDOM.integers(1, 500, (60, 2, 2)).tolist()
    flags = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC, "nearest": cv2.INTER_NEAREST}
    for index, name in enumerate(FILTERS):
        worst = 0
        for size, new_size in sizes:
            rgb = noise(size[1], size[0], 3)
            if name in flags:
                theirs = cv2.resize(rgb, new_size, interpolation=flags[name])
            else:
                theirs = np.asarray(Image.fromarray(rgb).resize(new_size, Image.BILINEAR))
            worst = max(worst, gap(convert(rgb, size, new_size, interpolation=index), theirs))
        yield f"{name} against {'OpenCV' if name in flags else 'Pillow'}", worst, 1


def ffmpeg(frame, size, source, target, options=""):
    scale = f"scale=flags=neighbor+accurate_rnd+full_chroma_int{options}"
    command = f"ffmpeg -v error -f rawvideo -s {size[0]}x{size[1]} -pix_fmt {source} -i - "
    command += f"-vf {scale} -f rawvideo -pix_fmt {target} -"
    done = subprocess.run(command.split(), input=frame.tobytes(), capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.uint8)


def yuv_frame(name, width, height):
    """A frame in the named layout, and the same as three full-size planes."""
    across, down = {"ayuv": (1, 1), "nv16": (2, 1), "yuyv422": (2, 1)}.get(name, (2, 2))
    y = noise(height, width, low=16, high=236)
    u, v = noise(2, -(-height // down), -(-width // across), low=16, high=241)
    full = np.stack([y] + [c.repeat(down, 0).repeat(across, 1)[:height, :width] for c in (u, v)])
    if name == "ayuv":
        return np.dstack([noise(height, width), y, u, v]), full
    if name == "yuyv422":
        even = np.pad(y, ((0, 0), (0, width % 2)))
        return np.dstack([even[:, ::2], u, even[:, 1::2], v]), full
    chroma = {"yuv420p": np.stack([u, v]), "nv21": np.dstack([v, u])}.get(name, np.dstack([u, v]))
    return np.concatenate([y.ravel(), chroma.ravel()]), full


def check_pixel_formats():
    odd = (67, 35)
    for index, name in enumerate(FORMATS[:7]):
        frame = noise(odd[1], odd[0], {"rgb24": 3, "bgr24": 3, "gray": 1, "ya8": 2}.get(name, 4))
        theirs = ffmpeg(frame, odd, name, "rgb24").reshape(odd[1], odd[0], 3)
        yield f"{name} against FFmpeg", gap(convert(frame, odd, odd, index), theirs), 2

    # FFmpeg stretches an odd frame's chroma, so it is given the planes at full size.
    for index, name in enumerate(FORMATS[7:], 7):
        for space, (matrix, levels) in enumerate(SPACES):
            frame, full = yuv_frame(name, *odd)
            theirs = ffmpeg(
                full, odd, "yuv444p", "gbrp", f":in_color_matrix={matrix}:in_range={levels}"
            )
            theirs = theirs.reshape(3, odd[1], odd[0])[[2, 0, 1]].transpose(1, 2, 0)
            ours = convert(frame, odd, odd, index, space)
            yield f"{name} {matrix} {levels} against FFmpeg", gap(ours, theirs), 2

    even = (66, 36)
    for name, code, shape in [
        ("nv12", cv2.COLOR_YUV2RGB_NV12, (-1, 66)),
        ("nv21", cv2.COLOR_YUV2RGB_NV21, (-1, 66)),
        ("yuv420p", cv2.COLOR_YUV2RGB_I420, (-1, 66)),
        ("yuyv422", cv2.COLOR_YUV2RGB_YUYV, (-1, 66, 2)),
    ]:
        frame = noise(yuv_frame(name, *even)[0].size)
        ours = convert(frame, even, even, FORMATS.index(name))
        yield f"{name} against OpenCV", gap(ours, cv2.cvtColor(frame.reshape(shape), code)), 2


def check_folders(folders):
    for folder in folders:
        paths = [path for path in folder.iterdir() if path.suffix in (".jpg", ".png")]
        # OpenCV drops alpha.
        paths = [path for path in paths if not Image.open(path).has_transparency_data]
        worst = max(gap(decode(path), cv2.imread(str(path))[..., ::-1]) for path in paths)
        yield f"{len(paths)} files of {folder.name} against OpenCV", worst, 0


def time_photo(path):
    """From the file to a 640x640 float input, interleaved, on one thread."""
    cv2.setNumThreads(1)
    rgb = decode(path).copy()
    steps = {
        "read": (
            lambda: PROBE.decode(bytes(path), None, pointer(ROOM)),
            lambda: cv2.imread(str(path)),
        ),
        "pre-process": (
            lambda: convert(rgb, rgb.shape[1::-1], (640, 640)),
            lambda: cv2.dnn.blobFromImage(rgb, 1 / 255, (640, 640), swapRB=True),
        ),
    }
    for name, calls in steps.items():
        times = np.empty((40, 2))
        for turn, side in np.ndindex(times.shape):
            start = time.perf_counter()
            calls[side]()
            times[turn, side] = 1000 * (time.perf_counter() - start)
        ours, theirs = np.median(times, axis=0)
        print(f"{name}: {ours:.2f} ms, OpenCV {theirs:.2f} ms, {theirs / ours:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--time", type=Path, help="only time this photo beside OpenCV")
    options = parser.parse_args()
    if options.time:
        return time_photo(options.time)
    failed = False
    checks = check_resizing(), check_pixel_formats()
    for check in (*checks, check_folders(options.folders)):
        for name, levels, allowed in check:
            print(f"{'ok  ' if levels <= allowed else 'FAIL'} {name}: off by at most {levels}")
            failed |= levels > allowed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
