"""The pace at which `besra detect --format jsonl` gives its records."""

import json
import subprocess
import time
from typing import Any


def timed_records(command: list[str]) -> tuple[float, list[Any]]:
    """Records a second after the first tenth, which leaves loading out, and all the records."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
        messages = process.communicate()[1].decode()
    if process.returncode != 0 or "decoded on the CPU" in messages:
        raise SystemExit(messages)
    timed = lines[len(lines) // 10 :]
    return (len(timed) - 1) / (timed[-1][0] - timed[0][0]), [json.loads(line) for _, line in lines]
