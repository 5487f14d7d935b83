"""TensorBoard's event files. Only their scalars are read."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fitdoctor.logs import names
from fitdoctor.logs.log import Log, from_readings

Scalars = dict[str, tuple["array[float]", "array[float]", "array[float]"]]  # times, steps, values

_HEAD = struct.Struct("<QI")  # a record's length, and a checksum; another one follows the record
_LARGEST = 1 << 20  # a longer record is a graph, a picture or the like
_PACKED = {1: "<f", 2: "<d"}  # TensorFlow's codes for float and double


def is_events(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith("profile-empty")


def logs_in(files: Sequence[Path]) -> Iterator[Log]:
    """A run is a folder, with any folders in it that hold one split or one curve of a chart."""
    folders: dict[Path, Scalars] = {}
    notes: dict[Path, list[str]] = {}
    for file in sorted(files):  # their names begin with the time
        if not _read(file, folders.setdefault(file.parent, {})):
            note = f"{file.name} is cut off or damaged, and was read up to that point."
            notes.setdefault(file.parent, []).append(note)
    runs: dict[Path, tuple[Scalars, list[str]]] = {}
    for folder, scalars in folders.items():
        part = _part_of_a_run(folder.absolute().name, scalars)
        home = (folder.parent if folder.name else folder / "..") if part else folder
        merged, remarks = runs.setdefault(home, ({}, []))
        merged |= {f"{part}:{tag}" if part else tag: series for tag, series in scalars.items()}
        remarks += notes.get(folder, [])
    for home, (merged, remarks) in runs.items():
        yield replace(from_readings(home, "TensorBoard", merged), notes=remarks)


def _part_of_a_run(folder: str, scalars: Scalars) -> str:
    """Keras writes train/ and validation/; PyTorch's `add_scalars` writes <tag>_<key>/."""
    splits = {names.split_of(tag) for tag in scalars if names.is_loss(tag)}
    if len(scalars) == 1:
        prefix = next(iter(scalars)).replace("/", "_") + "_"
        if folder.startswith(prefix):
            return folder.removeprefix(prefix)
    whole = {"train", "validation"} <= splits
    return folder if folder.lower() in names.SPLITS and not whole else ""


def _read(path: Path, scalars: Scalars) -> bool:
    """Whether the file was whole. The library's own loader is not used: without TensorFlow it
    computes checksums in Python, and with it, it imports TensorFlow."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]

    left = path.stat().st_size
    with path.open("rb") as file:
        while left >= _HEAD.size:
            length, _ = _HEAD.unpack(file.read(_HEAD.size))
            left -= _HEAD.size + length + 4
            if left < 0:
                break
            if length > _LARGEST:
                file.seek(length + 4, 1)
                continue
            try:
                event = Event.FromString(file.read(length + 4)[:-4])
            except DecodeError:
                return False
            for value in event.summary.value:
                if (number := _scalar(value)) is not None and isinstance(tag := value.tag, str):
                    if tag not in scalars:
                        scalars[tag] = array("d"), array("d"), array("d")
                    times, steps, values = scalars[tag]
                    times.append(event.wall_time)
                    steps.append(event.step)
                    values.append(number)
    return left == 0


def _scalar(value: Any) -> float | None:
    kind = value.WhichOneof("value")
    if kind == "simple_value":
        return value.simple_value
    tensor = value.tensor
    if kind != "tensor" or tensor.dtype not in _PACKED:
        return None
    if len(tensor.tensor_content) == struct.calcsize(_PACKED[tensor.dtype]):
        return struct.unpack(_PACKED[tensor.dtype], tensor.tensor_content)[0]
    listed = tensor.float_val or tensor.double_val
    return listed[0] if len(listed) == 1 else None
