"""Frames a second from a video file to tracks on a GPU, with NVDEC and with software decoding.

python3 bench/gpu/video.py BESRA MODEL VIDEO [FLAG...]
"""

import statistics
import sys

from records import timed_records

ROUNDS = 3
DECODERS = ("cuda", "cpu")


def run(command: list[str]) -> tuple[float, dict[int, float]]:
    """The rate, and each frame's best score."""
    rate, records = timed_records(command)
    best = {r["frame"]: max((d["score"] for d in r["detections"]), default=0) for r in records}
    return rate, best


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
