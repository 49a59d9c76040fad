import asyncio
import concurrent.futures
import subprocess
import sys
import threading
import weakref

import besra
import numpy as np
import pytest


@pytest.fixture
def manager(model):
    with besra.Manager() as manager:
        manager.load("cells", model)
        yield manager


@pytest.fixture
def backlog(manager):
    """Enough slow tasks that the next one has to wait."""
    large = besra.Frame(np.zeros((3000, 3000, 3), np.uint8), interpolation="antialias")
    return [manager.detect_async("cells", large) for _ in range(500)]


def test_each_future_gets_its_own_images_result(manager, detector, picture):
    expected = [detector.detect(np.roll(picture, 100 * i, 1)).boxes.tolist() for i in range(30)]
    # Nothing but the manager refers to these pixels.
    futures = [manager.detect_async("cells", np.roll(picture, 100 * i, 1)) for i in range(30)]
    assert [future.result().boxes.tolist() for future in futures] == expected
    assert manager.detect("cells", picture, score=0.9).boxes.tolist() == expected[0][:1]


def test_loading_running_and_unloading(manager, difference):
    loaded = manager.load_async("difference", difference, instances=2)
    a, bound = np.float32([[1, 2]]), np.zeros((1, 2), np.float32)
    assert manager.run_async("difference", [a, a * 3], [bound]).result()[0].tolist() == [
        [-0.5, -1.5]
    ]
    assert loaded.result() is None and bound.tolist() == [[-0.5, -1.5]]
    assert manager.run("difference", {"a": a, "b": a})[0].tolist() == [[1, 1]]
    assert manager.info("difference").detector is None
    assert manager.info("cells").labels == ["red", "green"]
    manager.unload_async("difference").result()
    assert manager.models() == ["cells"]


def test_failures_reach_the_caller(manager, picture):
    assert manager.load_async("x", "missing.onnx").exception().code == besra.ErrorCode.IO
    with pytest.raises(besra.Error, match="nobody"):
        manager.detect_async("nobody", picture)
    assert not manager._events.pending
    manager.close()
    with pytest.raises(besra.Error, match="closed"):
        manager.models()


def test_waiting_tasks_are_cancelled_or_time_out(manager, backlog, picture):
    late = manager.detect_async("cells", picture, timeout=0.001)
    unwanted = manager.detect_async("cells", picture)
    assert unwanted.cancel() and unwanted.cancelled()
    assert late.exception().code == besra.ErrorCode.TIMED_OUT
    assert not late.cancel()
    manager.close()
    assert not concurrent.futures.wait([*backlog, unwanted], timeout=0).not_done
    assert backlog[-1].cancelled()


def test_futures_can_be_awaited(manager, picture):
    async def detect():
        return await asyncio.wrap_future(manager.detect_async("cells", picture))

    assert len(asyncio.run(detect())) == 2


def test_a_callback_may_call_and_close_the_manager(manager, backlog, picture):
    found, closed = [], threading.Event()

    def finish(_):
        found.append(manager.detect("cells", picture))
        manager.close()
        closed.set()

    manager.detect_async("cells", picture).add_done_callback(finish)
    for future in backlog:
        future.cancel()
    assert closed.wait(60) and len(found[0]) == 2


def test_dropping_a_manager_ends_its_tasks_and_frees_their_pixels(model, picture):
    manager, pixels = besra.Manager(), picture.copy()
    manager.load("cells", model)
    future, watch = manager.detect_async("cells", pixels), weakref.ref(pixels)
    del manager, pixels
    assert future.done() and watch() is None


def test_a_program_may_exit_with_tasks_pending(model):
    script = f"""
import besra, numpy
manager = besra.Manager()
manager.load_async("m", {str(model)!r})
futures = [manager.detect_async("m", numpy.zeros((999, 999), "u1")) for _ in range(200)]
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")
