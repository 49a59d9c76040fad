import besra
import numpy as np
import PIL.Image
import pytest


@pytest.mark.parametrize("size", [(40, 24), (97, 200), (7, 61)])
@pytest.mark.parametrize(
    ("name", "resample"),
    [("antialias", PIL.Image.BILINEAR), ("antialias-bicubic", PIL.Image.BICUBIC)],
)
def test_resizing_is_pillows(name, resample, size):
    builder = besra.ModelBuilder()
    builder.add_input("x", "float32", [1, 3, size[1], size[0]])
    builder.add_node("Relu", ["x"], ["y"])
    builder.add_output("y", "float32", [1, 3, size[1], size[0]])
    # Black beside white, where a cubic overshoots most.
    pixels = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (61, 131, 3))
    frame = besra.Frame(pixels, interpolation=name, resize="stretch", std=1)
    resized = besra.Session(builder.build()).run(frame)[0][0].transpose(1, 2, 0)
    expected = np.asarray(PIL.Image.fromarray(pixels).resize(size, resample))
    np.testing.assert_allclose(resized, expected, rtol=0, atol=1)
