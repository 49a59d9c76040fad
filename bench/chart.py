#!/usr/bin/env python3
"""Draws docs/speed.png from the tables of docs/performance.md. It needs matplotlib."""

from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parents[1] / "docs"
PANELS = {
    "CPU, FP32": "CPU: over the faster of OpenVINO and ONNX Runtime",
    "GPU, FP16": "H100: over torch.compile with CUDA graphs",
}


def speed_ups(section: str) -> dict[str, float]:
    """Those of the section's first table."""
    text = (DOCS / "performance.md").read_text().split(f"## {section}\n")[1]
    table = next(block for block in text.split("\n\n") if block.startswith("|"))
    header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    found = {}
    for cells in rows:
        row = dict(zip(header, cells, strict=True))
        name = row["model"] + (f", batch {row['batch']}" if "batch" in row else "")
        found[name] = float(row["speed-up"])
    return found


def main() -> None:
    pyplot.rcParams["font.size"] = 9
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 4), sharex=True, layout="constrained")
    for axes, (section, title) in zip(panels, PANELS.items(), strict=True):
        ratios = speed_ups(section)
        bars = axes.barh(list(ratios), list(ratios.values()), color="#3b6ea5")
        axes.bar_label(bars, fmt="%.2fx", padding=3)
        axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
        axes.set(title=title, xlabel="speed-up; 1 is the peer")
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=120)


if __name__ == "__main__":
    main()
