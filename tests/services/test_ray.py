"""besra.ray, on two nodes that share this machine."""

import os
import threading
import time

import besra
import besra.ray
import numpy as np
import psutil
import pyarrow.parquet
import pytest
import ray
from ray.cluster_utils import Cluster

IMAGES = 1500


@pytest.fixture
def cluster():
    nodes = Cluster()
    for _ in range(2):
        nodes.add_node(
            num_cpus=2,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            object_store_memory=200 << 20,
        )
    ray.init(nodes.address, _node_ip_address="127.0.0.1")
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def kill_an_actor():
    workers = psutil.Process().children(recursive=True)
    next(w for w in workers if "MapWorker" in " ".join(w.cmdline())).kill()


@pytest.mark.parametrize("victim", ["actor", "node"])
def test_a_death_loses_and_repeats_no_image(cluster, model, tmp_path, victim):
    photos, results = tmp_path / "my photos", tmp_path / "results"
    (photos / "more").mkdir(parents=True)
    expected = {}
    for number in range(IMAGES):
        pixels = np.zeros((640 + number % 50, 960, 3), np.uint8)
        pixels[100:200, 100:200, number % 2] = 255
        path = photos / ("more" if number % 3 else "") / f"{number} #?.jpg"
        besra.write_image(path, pixels)
        expected[str(path)] = len(pixels), [number % 2]
    (photos / os.fsdecode(b"b\xe4d.jpg")).write_text("no picture")
    missing = tmp_path / "missing.png"

    files_at_death = []

    def strike():
        while not list(results.glob("*.parquet")):
            time.sleep(0.01)
        if victim == "actor":
            kill_an_actor()
        else:
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        files_at_death.append(len(os.listdir(results)))

    threading.Thread(target=strike, daemon=True).start()
    found = besra.ray.detect(
        model, [photos.as_uri(), missing], actors=3, tile=(192, 128), max_detections=1
    )
    found.write_parquet(str(results))
    assert files_at_death[0] < len(os.listdir(results))

    table = pyarrow.parquet.read_table(results)
    rows = {row["source"]: row for row in table.to_pylist()}
    assert len(table) == len(rows) == IMAGES + 2
    assert "not a JPEG" in rows.pop(str(photos / r"b\xe4d.jpg"))["error"]
    assert "missing.png" in rows.pop(str(missing))["error"]
    assert expected == {
        source: (row["height"], [d["class_id"] for d in row["detections"]])
        for source, row in rows.items()
    }


def test_wrong_options_fail_before_the_job(model, tmp_path):
    with pytest.raises(besra.Error, match="no class 9"):
        besra.ray.detect(model, tmp_path, classes=9)
    with pytest.raises(besra.Error, match="no such file or folder"):
        besra.ray.detect(model, tmp_path / "mistyped")


def test_a_signed_uri_keeps_its_secrets(cluster, model, tmp_path):
    missing = f"mock://user:SECRET@{tmp_path}/get?token=SECRET&name=a.jpg"
    (row,) = besra.ray.detect(model, [missing]).take_all()
    assert row["source"] == f"mock://{tmp_path}/get?..."
    assert row["error"] and "SECRET" not in row["error"]
    with pytest.raises(besra.Error, match=r"a\.jpg\?\.\.\.: there is no such file"):
        besra.ray.detect(model, "mock:///a.jpg?token=SECRET")
