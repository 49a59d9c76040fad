import ctypes
import dataclasses

import besra
import numpy as np
import pytest


class OnGpu:
    """Passes a pinned array, which a GPU can read, for one in that GPU's memory."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.streams: list[int] = []

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int) -> object:
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # A DLTensor starts with its address and its kind of device.
        ctypes.c_int.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = 2
        return capsule


def arrays_for(images: int, capacity: int, device: str) -> besra.DeviceDetections:
    return besra.DeviceDetections(
        counts=besra.pinned(images, np.int32, device=device),
        boxes=besra.pinned((images, capacity, 4), np.float32, device=device),
        scores=besra.pinned((images, capacity), np.float32, device=device),
        class_ids=besra.pinned((images, capacity), np.int32, device=device),
        truncated=besra.pinned(images, np.int32, device=device),
    )


@pytest.mark.parametrize("options", [{}, {"tile": 200}])
def test_enqueue_fills_the_callers_arrays(model, picture, options):
    try:
        detector = besra.Detector(model, device="cuda")
    except besra.Error as error:
        if error.code != besra.ErrorCode.DEVICE_UNAVAILABLE:
            raise
        pytest.skip(f"needs a GPU: {error}")
    image = OnGpu(besra.pinned(picture.shape))
    image.array[:] = picture
    results = arrays_for(1, 16, "cuda")
    detector.enqueue([image], results, **options)
    assert image.streams == [1]
    expected = detector.detect(picture, **options)  # It runs after the enqueued call, and waits.
    count = len(expected)
    assert 0 < count < 16 and (results.counts[0], results.truncated[0]) == (count, 0)
    np.testing.assert_array_equal(results.boxes[0, :count], expected.boxes)
    np.testing.assert_array_equal(results.scores[0, :count], expected.scores)
    assert results.class_ids[0].tolist() == [*expected.class_ids, *[-1] * (16 - count)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "needs a GPU"),
        ({"counts": np.zeros(2, np.int32)}, r"`counts` must have the shape \(1\), not \(2\)"),
        ({"boxes": np.zeros((1, 3, 4))}, "`boxes` must be a dense, writable array of float32"),
        ({"boxes": np.zeros((1, 3, 8), np.float32)[..., :4]}, "`boxes` must be a dense"),
        ({"keypoints": np.zeros((1, 3, 17, 3), np.float32)}, "17 keypoints .* the model gives 0"),
        ({"mask_pixels": np.zeros((1, 99), np.uint8)}, "mask_rects and mask_offsets"),
    ],
)
def test_enqueue_refuses_what_does_not_fit(detector, picture, change, message):
    with pytest.raises(besra.Error, match=message):
        detector.enqueue([picture], dataclasses.replace(arrays_for(1, 3, "cpu"), **change))


def test_info_says_which_arrays_a_model_gives(detector):
    info = detector.info
    assert (info.keypoint_count, info.has_masks, info.has_rotated_boxes) == (0, False, False)
