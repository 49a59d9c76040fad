import os
import re
import subprocess
from pathlib import Path

import besra
import numpy as np
import pytest

CFG = """[net]\nwidth=96\nheight=64\nchannels=3
[maxpool]\nsize=32\nstride=32\npadding=0
[convolutional]\nfilters=7\nsize=1\nactivation=linear
[yolo]\nanchors=32,32\nnum=1\nclasses=2
"""


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The model of tests/support/cell_detector.hpp: it finds red and green among 3x2 cells."""
    path = tmp_path_factory.mktemp("model") / "cells.cfg"
    path.write_text(CFG)
    path.with_suffix(".names").write_text("red\ngreen\n")
    kernel = np.zeros((7, 3), np.float32)
    kernel[4:] = [[8, 8, 0], [30, 0, 0], [0, 30, 0]]
    parts = np.int32([0, 2, 5, 0, 0]), np.float32([0, 0, 0, 0, -4, -10, -10]), kernel
    path.with_suffix(".weights").write_bytes(b"".join(part.tobytes() for part in parts))
    return path


@pytest.fixture(scope="session")
def detector(model):
    return besra.Detector(model)


@pytest.fixture
def picture():
    pixels = np.random.default_rng(0).integers(0, 20, (400, 300, 3), np.uint8)
    pixels[250:350, 225:275, 0] = 255
    pixels[50:150, 25:75, 1] = 160
    return pixels


@pytest.fixture(scope="session")
def difference():
    """A network that gives LeakyRelu(a - b + 1), with a slope of a half."""
    builder = besra.ModelBuilder()
    builder.add_input("a", "float32", [-1, 2])
    builder.add_input("b", np.float32, [-1, 2])
    builder.add_weight("one", np.float32([1]))
    builder.add_node("Sub", ["a", "b"], ["c"])
    builder.add_node("Add", ["c", "one"], ["d"])
    builder.add_node("LeakyRelu", ["d"], ["y"], alpha=0.5)
    builder.add_output("y", "float32", [-1, 2])
    return builder.build()


@pytest.fixture(scope="session")
def program():
    return Path(os.environ["BESRA_PROGRAMS"]) / "besra"


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("BESRA_SHARED", Path(__file__).parents[3] / "shared"))
    if not folder.exists():
        pytest.skip(f"needs the real models and photos in {folder}")
    return folder / "data"


@pytest.fixture
def serve(program):
    """Starts `besra serve` on a free port, and gives its process with `address` set."""
    started = []

    def start(*arguments):
        command = [program, "serve", *map(str, arguments), "--port", "0"]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        started.append(server)
        for line in server.stderr:
            if found := re.search(r"serving at http://(.*)/", line):
                server.address = found[1]
                return server
        pytest.fail(f"the server ended with {server.wait()}: {line}")

    yield start
    for server in started:
        server.kill()
        server.communicate()
