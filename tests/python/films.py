"""Small videos made with the ffmpeg program, and ways to read them."""

import json
import subprocess

import besra
import numpy as np


def ffmpeg(*arguments, pixels=b""):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=pixels, stdout=subprocess.PIPE, check=True).stdout


def ffprobe(path):
    command = ["ffprobe", "-v", "error", "-show_streams", "-show_format", "-of", "json", path]
    return json.loads(subprocess.check_output(command))


def film(path, channel=0, frames=10, flags=("-pix_fmt", "yuv420p"), zoom=1):
    """A square of one colour in the top left cell, at 10 frames a second."""
    pixels = np.zeros((frames, 128, 192, 3), np.uint8)
    pixels[:, 16:48, 16:48, channel] = 230
    pixels, size = pixels.repeat(zoom, 1).repeat(zoom, 2), f"{192 * zoom}x{128 * zoom}"
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", 10, "-i", "-"
    ffmpeg(*source, *flags, path, pixels=pixels.tobytes())
    return path


def busy_film(path, flags="", frames=50, sound=False):
    """A moving pattern at 25 frames a second, whose frames fill many packets."""
    sources = ["-f", "lavfi", "-i", f"testsrc2=s=192x128:d={frames / 25}"]
    sources += ["-f", "lavfi", "-i", f"sine=d={frames / 25}"] * sound
    ffmpeg(*sources, "-threads", 1, *flags.split(), path)
    return path


def detect(program, *arguments, status=0):
    command = [program, "detect", *map(str, arguments), "--format", "jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return list(map(json.loads, done.stdout.splitlines())), done.stderr


def read(source, **options):
    """How many frames a source gives, and then its error, or ""."""
    count = 0
    try:
        for _ in besra.VideoReader(source, **options):
            count += 1
    except besra.Error as error:
        return count, str(error)
    return count, ""


def first_frame(source, **options):
    with besra.VideoReader(source, **options) as reader:
        return next(reader).to_rgb()
