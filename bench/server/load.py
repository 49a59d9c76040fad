"""Times `besra serve` beside `besra detect` on the same images, and then overloads it.

python3 bench/server/load.py MODEL FOLDER [FLAG...]
"""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BESRA = Path(__file__).parents[2] / "build/release/bin/besra"
CLIENTS = 32
ROUNDS = 5
IMAGES_OF_ROUND = 500
OVERLOAD = 10
OVERLOAD_SECONDS = 60

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class Job:
    request: bytes
    detections: list[Any]


def run_detect(model: str, paths: list[Path], flags: list[str]) -> tuple[float, list[Any]]:
    """Images a second from the first record on, which leaves the loading out, and the records."""
    command = [str(BESRA), "detect", model, *map(str, paths), "--format", "jsonl", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    rate = (len(lines) - 1) / (lines[-1][0] - lines[0][0])
    return rate, [json.loads(line) for _, line in lines]


async def post(connection: Connection, job: Job) -> int:
    reader, writer = connection
    writer.write(job.request)
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    body = await reader.readexactly(int(head.split("Content-Length: ")[1].split()[0]))
    status = int(head.split()[1])
    if status == 200 and json.loads(body)["detections"] != job.detections:
        raise SystemExit("An answer is not its own image's.")
    return status


async def saturate(port: int, jobs: list[Job]) -> float:
    waiting = iter(jobs)

    async def client() -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        for job in waiting:
            if await post(connection, job) != 200:
                raise SystemExit("A request was refused.")
        connection[1].close()

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return len(jobs) / (time.perf_counter() - start)


def resident_mib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) // 1024


async def overload(port: int, pid: int, jobs: list[Job], rate: float) -> None:
    """Requests come by the clock, whatever becomes of the earlier ones."""
    statuses: Counter[int] = Counter()
    idle: deque[Connection] = deque()  # Used in turn, so that the server closes none as silent.
    memory: dict[int, int] = {}

    async def send(job: Job) -> None:
        connection = idle.popleft() if idle else await asyncio.open_connection("127.0.0.1", port)
        statuses.update([await post(connection, job)])
        idle.append(connection)

    start = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for number in range(int(rate * OVERLOAD_SECONDS)):
            await asyncio.sleep(start + number / rate - time.perf_counter())
            tasks.create_task(send(jobs[number % len(jobs)]))
            if number % int(rate * 10) == int(rate * 5):
                memory[round(number / rate)] = resident_mib(pid)
    seconds = time.perf_counter() - start
    print(f"offered {statuses.total() / seconds:.0f}/s, served {statuses[200] / seconds:.1f}/s")
    print(f"statuses {dict(statuses)}; resident MiB by second {memory}")
    print(f"{len(idle)} connections")
    for _, writer in idle:
        writer.close()


def main(model: str, folder: str, *flags: str) -> None:
    files = sorted(Path(folder).glob("*.jpg"))
    paths = [files[number % len(files)] for number in range(IMAGES_OF_ROUND)]
    jobs = []
    for path, record in zip(paths, run_detect(model, paths, list(flags))[1], strict=True):
        body = path.read_bytes()
        head = f"POST /v2/models/{Path(model).stem}/detect HTTP/1.1\r\nHost: localhost\r\n"
        jobs.append(
            Job(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body, record["detections"])
        )

    command = [str(BESRA), "serve", model, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = (re.search(r"serving at .*:(\d+)/", line) for line in server.stderr or ())
            port = int(next(filter(None, said))[1])
            rounds = [
                (run_detect(model, paths, list(flags))[0], asyncio.run(saturate(port, jobs)))
                for _ in range(ROUNDS)
            ]
            alone, served = map(statistics.median, zip(*rounds, strict=True))
            ratios = sorted(b / a for a, b in rounds)
            print(f"detect {alone:.1f} images/s, serve {served:.1f}")
            print(f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
            asyncio.run(overload(port, server.pid, jobs, OVERLOAD * served))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
