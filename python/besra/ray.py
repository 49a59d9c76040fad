"""Detection over a large collection of images, on Ray Data. It needs `pip install 'ray[data]'`.

besra.ray.detect("yolo11n.onnx", "s3://bucket/photos").write_parquet("s3://bucket/boxes")
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes, urlsplit

import pyarrow as pa
import pyarrow.fs
import ray
import ray.data

from . import _native
from ._detections import Detection, Detections
from ._errors import Error, ErrorCode
from ._images import ImageReader
from ._models import Model, build_engine
from ._options import DetectorLoad, Selection, StrPath
from ._runners import Detector

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SCHEMA", "detect"]

_NUMBERS = pa.list_(pa.float32())
_MASK = pa.struct(
    [*((side, pa.int32()) for side in ("left", "top", "width", "height")), ("pixels", pa.binary())]
)
_DETECTION = pa.struct(
    [
        ("class_id", pa.int32()),
        ("label", pa.string()),
        ("score", pa.float32()),
        ("box", _NUMBERS),
        ("rotated", _NUMBERS),
        ("keypoints", pa.list_(_NUMBERS)),
        ("mask", _MASK),
    ]
)
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("page", pa.int32()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("detections", pa.list_(_DETECTION)),
        ("truncated", pa.bool_()),
        ("error", pa.string()),
    ]
)

_PICTURES = set(_native.picture_extensions())
_SIDE_FILES = {".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".csv", ".md"}
_OF_THE_IMAGE = {
    ErrorCode.INVALID_ARGUMENT,
    ErrorCode.INVALID_DATA,
    ErrorCode.UNSUPPORTED,
    ErrorCode.LIMIT_EXCEEDED,
}
_OF_THE_ACTOR = {
    "device",
    "backend",
    "precision",
    "threads",
    "performance",
    "batch",
    "workspace_limit",
}
_OF_BOTH = {"plugin", "key", "key_file"}
_MOST_IMAGES_OF_TASK = 256


class _Options(DetectorLoad, total=False):
    pass


@lru_cache(maxsize=16)
def _file_system(root: str) -> tuple[Any, str]:
    return pyarrow.fs.FileSystem.from_uri(root)  # type: ignore[no-any-return]


def _locate(source: str) -> tuple[Any, str]:
    """An object's name is no URI, so only the scheme and the bucket or host are parsed as one."""
    scheme, _, rest = source.partition("://")
    authority, _, path = rest.partition("/")
    system, root = _file_system(f"{scheme}://{authority}/")
    return system, f"{root.rstrip('/')}/{path}"


def _read(source: str) -> bytes:
    if "://" not in source:
        return Path(source).read_bytes()
    system, path = _locate(source)
    with system.open_input_stream(path, compression=None) as file:
        return bytes(file.read())


def _is_picture(name: PurePosixPath) -> bool:
    return name.suffix.lower() in _PICTURES


def _raise(error: OSError) -> None:
    raise error


def _files_below(source: str) -> list[str] | None:
    """Their paths from `source`, or None if that is a file or is named as a picture."""
    is_named_as_picture = PurePosixPath(source).suffix.lower() in _PICTURES
    if "://" not in source:
        if os.path.isdir(source):
            walk = os.walk(source, onerror=_raise)
            return [
                os.path.relpath(f"{folder}/{n}", source) for folder, _, names in walk for n in names
            ]
        if is_named_as_picture or os.path.exists(source):
            return None
    elif is_named_as_picture:
        return None
    else:
        system, path = _locate(source)
        kind = system.get_file_info(path).type
        if kind == pyarrow.fs.FileType.File:
            return None
        if kind == pyarrow.fs.FileType.Directory:
            entries = system.get_file_info(pyarrow.fs.FileSelector(path, recursive=True))
            return [e.path[len(path.rstrip("/")) + 1 :] for e in entries if e.is_file]
    raise Error(f"{_text(source)}: there is no such file or folder", ErrorCode.IO)


def _listed(source: str) -> list[str]:
    if source.startswith("file:"):
        source = os.fsdecode(unquote_to_bytes(urlsplit(source).path))
    if "://" not in source:
        source = os.path.abspath(source)
    if (names := _files_below(source)) is None:
        return [source]
    shown = [name for name in sorted(names) if "/." not in f"/{name}"]
    known = _PICTURES | _SIDE_FILES
    if others := [name for name in shown if PurePosixPath(name).suffix.lower() not in known]:
        message = "%s: %d files that are not named as pictures are left out, such as %s"
        logging.getLogger("besra").warning(message, _text(source), len(others), others[:10])
    return [f"{source.rstrip('/')}/{name}" for name in shown if _is_picture(PurePosixPath(name))]


def _text(source: str, message: str | None = None) -> str:
    """A source, or a message on it, without a URI's secrets. Parquet holds only UTF-8."""
    text = re.sub(r"://[^/\s]*@", "://", source if message is None else message)
    if query := re.search(r"://[^?]*(\?.*=.*)", source):
        text = text.replace(query[1], "?...")
    return os.fsencode(text).decode(errors="backslashreplace")


def _record(found: Detection) -> dict[str, Any]:
    record = {
        name: getattr(found, name) for name in ("class_id", "label", "score", "box", "rotated")
    }
    if found.keypoints is not None:
        record["keypoints"] = found.keypoints.tolist()
    if mask := found.mask:
        height, width = mask.pixels.shape
        place = {"left": mask.left, "top": mask.top, "width": width, "height": height}
        record["mask"] = {**place, "pixels": mask.pixels.tobytes()}
    return record


def _row(source: str, outcome: Detections | str, page: int | None = None) -> dict[str, Any]:
    if isinstance(outcome, str):
        return {"source": _text(source), "page": page, "error": _text(source, outcome)}
    size = {"width": outcome.width, "height": outcome.height}
    found = {"detections": list(map(_record, outcome)), "truncated": outcome.truncated}
    return {"source": _text(source), "page": page, **size, **found}


class _Actor:
    def __init__(self, engine: Any, load: dict[str, Any], selection: dict[str, Any]) -> None:
        self._detector = Detector(ray.get(engine), **load)
        self._selection = selection

    def __call__(self, batch: pa.Table) -> pa.Table:
        sources = list(map(os.fsdecode, batch["source"].to_pylist()))
        rows = []
        files = {}
        for number, source in enumerate(sources):
            try:
                file = _read(source)
                reader = ImageReader(file, levels=self._detector.info.levels)
            except (OSError, ValueError, Error) as error:
                rows.append(_row(source, str(error)))
                continue
            if reader.page_count == 1:
                files[number] = file
            else:
                rows += self._pages(source, reader)
        outcomes = zip(files, self._detect(list(files.values())), strict=True)
        rows += [_row(sources[number], outcome) for number, outcome in outcomes]
        return pa.Table.from_pylist(rows, SCHEMA)

    def _pages(self, source: str, reader: ImageReader) -> Iterator[dict[str, Any]]:
        for page in range(1, reader.page_count + 1):
            try:
                if (pixels := next(reader, None)) is None:
                    return
                yield _row(source, self._detector.detect(pixels, **self._selection), page)
            except Error as error:
                if error.code not in _OF_THE_IMAGE:
                    raise
                yield _row(source, str(error), page)

    def _detect(self, files: list[bytes]) -> list[Detections | str]:
        try:
            return list(self._detector.detect(files, **self._selection))
        except Error as error:
            if error.code not in _OF_THE_IMAGE:
                raise
            if len(files) == 1:
                return [str(error).removeprefix("file 0: ")]
        # One image's fault must not cost its neighbours their results.
        return [self._detect([file])[0] for file in files]


def _actors_that_fit(threads: int, on_gpu: bool) -> int:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores = [int(node.get("CPU", 0)) for node in nodes]
    gpus = [int(node.get("GPU", 0)) for node in nodes]
    fitting = sum(
        min(c // threads, g) if on_gpu else c // threads for c, g in zip(cores, gpus, strict=True)
    )
    if fitting == 0:
        wanted = f"{threads} cores" + " and a GPU" * on_gpu
        raise Error(f"no node of the Ray cluster has {wanted}", ErrorCode.DEVICE_UNAVAILABLE)
    # A core stays free for the tasks that write.
    return max(min(fitting, (sum(cores) - 1) // threads), 1)


def detect(
    model: Model,
    images: StrPath | Iterable[StrPath],
    *,
    actors: int | None = None,
    images_per_call: int = 16,
    **options: Unpack[_Options],
) -> ray.data.Dataset:
    """A lazy data set of SCHEMA, with one row an image, in no particular order.

    `images` are files, folders or URIs that every node can read. The model is sent to the nodes.
    Each actor takes `threads` cores, by default 1, and with device="cuda" a GPU too.
    """
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    selection = {name: given.pop(name) for name in Selection.__annotations__ if name in given}
    load = {name: given[name] for name in given.keys() & (_OF_THE_ACTOR | _OF_BOTH)}
    engine = build_engine(model, **{name: given[name] for name in given.keys() - _OF_THE_ACTOR})
    if isinstance(selection.get("classes"), Iterator):
        selection["classes"] = list(selection["classes"])
    if min(images_per_call, 1 if actors is None else actors) < 1:
        raise Error("actors and images_per_call must be at least 1")
    threads = load["threads"] = load.get("threads") or 1
    on_gpu = str(load.get("device", "")).lower().startswith("cuda")
    # Wrong options fail here, and not in every row. The driver need not have a GPU.
    here = {name: load[name] for name in load if name in _OF_BOTH or not on_gpu}
    Detector(engine, **here).detect([], **selection)

    inputs = [images] if isinstance(images, (str, os.PathLike)) else images
    sources = [os.fsencode(source) for item in inputs for source in _listed(os.fspath(item))]
    if not sources:
        raise Error("there are no pictures to detect in")
    shared_engine = ray.put(engine)
    count = actors or _actors_that_fit(threads, on_gpu)
    step = min(max(len(sources) // (4 * count), 1), _MOST_IMAGES_OF_TASK)
    blocks = [pa.table({"source": sources[i : i + step]}) for i in range(0, len(sources), step)]
    return ray.data.from_arrow(blocks).map_batches(
        _Actor,
        fn_constructor_args=(shared_engine, load, selection),
        batch_size=images_per_call,
        batch_format="pyarrow",
        # With one as the least, the job goes on while a lost node's actors have no place.
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=count, max_size=count),
        num_cpus=threads,
        num_gpus=int(on_gpu),
    )
