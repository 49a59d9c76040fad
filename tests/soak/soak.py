"""A long mixed load on a manager and a server. Every answer is checked, and memory must be flat."""

import argparse
import http.client
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from statistics import median
from threading import Event, Thread

import besra
import numpy as np
import pytest

SCORES = (0.1, 0.3, 0.6)
SAMPLES = 100
MOST_GROWTH = 1.05


def rows_of(detections):
    return [[d.class_id, d.score, *d.box] for d in detections]


class Subject:
    """A model, with what a detector and a session of its own say."""

    def __init__(self, path, photos):
        self.path, self.name = path, path.stem
        detector, session = besra.Detector(path), besra.Session(path)
        self.expected = {
            (photo, score): rows_of(detector.detect(photo, score=score))
            for photo in photos
            for score in SCORES
        }
        assert any(self.expected.values()), f"{path} finds nothing in these photos"
        (self.input,) = session.inputs
        width, height = detector.info.input_size
        shape = [1, 3, height, width] if -1 in self.input.shape else self.input.shape
        self.tensor = np.random.default_rng(0).random(shape).astype(self.input.dtype)
        self.outputs = session.run(self.tensor)

    def check(self, rows, photo, score):
        # The server rounds its numbers.
        np.testing.assert_allclose(rows, self.expected[photo, score], atol=0.01)


class Load:
    def __init__(self, subjects, manager, address):
        self.subjects, self.manager, self.address = subjects, manager, address

    def pick(self):
        subject = random.choice(self.subjects)
        return subject, *random.choice(list(subject.expected))

    def manager_detects(self):
        subject, photo, score = self.pick()
        found = self.manager.detect(subject.name, photo, score=score)
        subject.check(rows_of(found), photo, score)

    def manager_takes_a_burst(self):
        """Of which some tasks are cancelled, and some are late."""
        jobs = [self.pick() for _ in range(6)]
        tasks = [
            self.manager.detect_async(subject.name, photo, score=score, timeout=timeout)
            for (subject, photo, score), timeout in zip(jobs, [None] * 5 + [0.001], strict=True)
        ]
        tasks[3].cancel()
        for (subject, photo, score), task in zip(jobs, tasks, strict=True):
            if task.cancelled():
                continue
            if task is tasks[-1] and task.exception():
                assert task.exception().code == besra.ErrorCode.TIMED_OUT
            else:
                subject.check(rows_of(task.result()), photo, score)

    def manager_runs(self):
        subject = random.choice(self.subjects)
        outputs = self.manager.run(subject.name, subject.tensor)
        for got, want in zip(outputs, subject.outputs, strict=True):
            np.testing.assert_array_equal(got, want)

    def manager_loads_and_unloads(self):
        subject, photo, score = self.pick()
        name = f"guest {random.random()}"
        self.manager.load_async(name, subject.path)
        task = self.manager.detect_async(name, photo, score=score)
        self.manager.unload(name)
        subject.check(rows_of(task.result()), photo, score)

    def manager_refuses(self):
        with pytest.raises(besra.Error):
            self.manager.load(f"broken {random.random()}", __file__)

    def ask(self, path, body=None, headers=None):
        with closing(http.client.HTTPConnection(self.address, timeout=300)) as connection:
            connection.request("POST" if body else "GET", path, body, headers or {})
            response = connection.getresponse()
            return response, response.read()

    def server_detects(self):
        subject, photo, score = self.pick()
        _, body = self.ask(f"/v2/models/{subject.name}/detect?score={score}", photo.read_bytes())
        rows = [[d["class_id"], d["score"], *d["box"]] for d in json.loads(body)["detections"]]
        subject.check(rows, photo, score)

    def server_infers(self):
        subject = random.choice(self.subjects)
        length = "Inference-Header-Content-Length"
        given = {
            "name": subject.input.name,
            "shape": subject.tensor.shape,
            "datatype": f"FP{8 * subject.tensor.itemsize}",
            "parameters": {"binary_data_size": subject.tensor.nbytes},
        }
        head = json.dumps({"inputs": [given], "parameters": {"binary_data_output": True}}).encode()
        path = f"/v2/models/{subject.name}/infer"
        response, body = self.ask(path, head + subject.tensor.tobytes(), {length: len(head)})
        assert body[int(response.headers[length]) :] == b"".join(map(bytes, subject.outputs))

    def server_refuses(self):
        subject, photo, _ = self.pick()
        cut = photo.read_bytes()[:300]
        assert self.ask(f"/v2/models/{subject.name}/detect", cut)[0].status == 400
        assert self.ask(f"/v2/models/{random.random()}/detect", cut)[0].status == 404
        assert self.ask("/metrics")[0].status == 200

    def server_loses_a_client(self):
        subject, photo, _ = self.pick()
        body = photo.read_bytes()
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.putrequest("POST", f"/v2/models/{subject.name}/detect")
            connection.putheader("Content-Length", len(body))
            connection.endheaders(body[: random.choice((len(body) // 2, len(body)))])


def keep_busy(load, pause, stop):
    actions = [name for name in vars(Load) if name.startswith(("manager_", "server_"))]
    done = Counter()
    while not stop.wait(random.uniform(0, 2 * pause)):
        action = random.choice(actions)
        getattr(load, action)()
        done[action] += 1
    return done


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def soak(load, pids, options):
    """Gives each process's memory over time."""
    memory, stop = {name: [] for name in pids}, Event()
    with ThreadPoolExecutor(options.clients) as pool:
        clients = [
            pool.submit(keep_busy, load, options.pause, stop) for _ in range(options.clients)
        ]
        try:
            end = time.monotonic() + 60 * options.minutes
            while time.monotonic() < end:
                if wait(clients, 60 * options.minutes / SAMPLES, FIRST_EXCEPTION).done:
                    break
                for name, pid in pids.items():
                    memory[name].append(resident_mib(pid))
        finally:
            stop.set()
    print(dict(sum((client.result() for client in clients), Counter())))
    return memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("models", type=Path, nargs="+", help="detectors with an NCHW input")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0, help="a client's mean rest, in seconds")
    options = parser.parse_args()
    photos = sorted(options.photos.glob("*.jpg"))
    subjects = [Subject(model, photos) for model in options.models]
    command = [Path(os.environ["BESRA_PROGRAMS"]) / "besra", "serve", *options.models, "--port=0"]
    with (
        besra.Manager() as manager,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            said = (re.search(r"serving at http://(.*)/", line) for line in server.stderr)
            address = next(filter(None, said))[1]
            Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
            for subject in subjects:
                manager.load(subject.name, subject.path, instances=2)
            pids = {"manager": os.getpid(), "server": server.pid}
            memory = soak(Load(subjects, manager, address), pids, options)
        finally:
            server.terminate()
        assert server.wait() == 0

    grown = []
    for name, samples in memory.items():
        fifths = [median(part) for part in np.array_split(samples, 5)]
        print(f"{name}, median MiB in each fifth of the time:", *map(round, fifths))
        # The first fifth fills the allocator's pools.
        if fifths[-1] > MOST_GROWTH * fifths[1]:
            grown.append(name)
    if grown:
        sys.exit(f"Memory grew: {', '.join(grown)}")


if __name__ == "__main__":
    main()
