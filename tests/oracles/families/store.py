"""Packs cases that the exporters wrote into tests/exports, for the suite. Needs onnx."""

import io
import json
import sys
import tarfile
from pathlib import Path

import onnx
from PIL import Image

STORE = Path(__file__).parents[2] / "exports"


def without_traces(path: Path) -> bytes:
    """Exporters note where each node came from, with the paths of the machine that they ran on."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    content: bytes = model.SerializeToString()
    return content


def store(folder: Path) -> None:
    case = json.loads((folder / "expected.json").read_text())
    if case.pop("flags", None):
        sys.exit(f"{folder}: a stored case must need no flag")
    # The cases share their pictures, which are of two sizes.
    picture = Image.open(folder / "picture.png")
    case["picture"] = f"{picture.width}x{picture.height}.png"
    if not (STORE / case["picture"]).exists():
        picture.save(STORE / case["picture"], optimize=True)
    if Image.open(STORE / case["picture"]).tobytes() != picture.tobytes():
        sys.exit(f"{folder}: its picture is not the stored one")

    files = {
        str(path.relative_to(folder)): (
            without_traces(path) if path.suffix == ".onnx" else path.read_bytes()
        )
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".png"
    }
    files["expected.json"] = json.dumps(case).encode()
    with tarfile.open(STORE / f"{folder.name}.tar.xz", "w:xz") as archive:
        for name, content in sorted(files.items()):
            if any(path.encode() in content for path in (sys.prefix, str(folder.resolve().parent))):
                sys.exit(f"{folder / name}: holds a path of this machine")
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} CASE...")
    for argument in sys.argv[1:]:
        store(Path(argument))
