"""Frames a second from a video file to tracks on a GPU, with NVDEC and with software decoding.

python3 bench/gpu/video.py BESRA MODEL VIDEO [FLAG...]
"""

import json
import statistics
import subprocess
import sys
import time

ROUNDS = 3
DECODERS = ("cuda", "cpu")


def run(command: list[str]) -> tuple[float, dict[int, float]]:
    """The rate after the first tenth, which leaves loading out, and each frame's best score."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
        messages = process.communicate()[1].decode()
    if process.returncode != 0 or "decoded on the CPU" in messages:
        raise SystemExit(messages)
    timed = lines[len(lines) // 10 :]
    records = (json.loads(line) for _, line in lines)
    best = {r["frame"]: max((d["score"] for d in r["detections"]), default=0) for r in records}
    return (len(timed) - 1) / (timed[-1][0] - timed[0][0]), best


def main(besra: str, model: str, video: str, *flags: str) -> None:
    print("| streams | NVDEC | software | largest difference of a frame's best score |")
    for streams in (1, 8):
        command = [besra, "detect", model, *[video] * streams, "--track", "--device", "cuda"]
        command += ["--format", "jsonl", *flags, "--decoder"]
        rounds = [[run([*command, decoder]) for decoder in DECODERS] for _ in range(ROUNDS)]
        rates = [statistics.median(results[i][0] for results in rounds) for i in range(2)]
        (_, on_gpu), (_, on_cpu) = rounds[-1]
        if on_gpu.keys() != on_cpu.keys():
            raise SystemExit("The two decoders gave different frames.")
        difference = max(abs(on_gpu[frame] - on_cpu[frame]) for frame in on_cpu)
        print(f"| {streams} | {rates[0]:.0f} | {rates[1]:.0f} | {difference:.4f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
