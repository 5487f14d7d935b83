"""TensorBoard's event files. Only their scalars are read."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from fitdoctor.logs import names
from fitdoctor.logs.log import Log, from_readings

Scalars = dict[str, "array[float]"]  # a time, a step and a value for each reading

_HEAD = struct.Struct("<QI")  # a record's length, and a checksum; another one follows the record
_LARGEST = 1 << 20  # a longer record is a graph, a picture or the like
_DAMAGED = "is cut off or damaged, and was read up to that point."
_PACKED = {1: "<f", 2: "<d"}  # TensorFlow's codes for float and double
_MESSAGES = {  # of TensorFlow's protocol buffers, the fields that hold scalars
    "Event": "1 wall_time DOUBLE, 2 step INT64, 5 summary Summary",
    "Summary": "1 values Value",
    "Value": "1 tag STRING, 2 number FLOAT, 8 tensor Array",
    "Array": "1 dtype INT32, 4 content BYTES, 5 floats FLOAT, 6 doubles DOUBLE",
}


def is_events(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith("profile-empty")


def logs_in(files: Sequence[Path]) -> Iterator[Log]:
    """A run is a folder, with any folders in it that hold one split or one curve of a chart."""
    folders: dict[Path, Scalars] = defaultdict(lambda: defaultdict(lambda: array("d")))
    # Their names begin with the time.
    damaged = [file for file in sorted(files) if not _read(file, folders[file.parent])]
    runs: dict[Path, tuple[Scalars, list[str]]] = defaultdict(lambda: ({}, []))
    for folder, scalars in folders.items():
        part = _part_of_a_run(folder.absolute().name, scalars)
        parent = folder.parent if folder.name else folder / ".."
        merged, notes = runs[parent if part else folder]
        merged |= {f"{part}:{tag}" if part else tag: series for tag, series in scalars.items()}
        notes += [f"{file.name} {_DAMAGED}" for file in damaged if file.parent == folder]
    for home, (merged, notes) in runs.items():
        yield replace(from_readings(home, "TensorBoard", merged), notes=notes)


def _part_of_a_run(folder: str, scalars: Scalars) -> str:
    """Keras writes train/ and validation/; PyTorch's `add_scalars` writes <tag>_<key>/."""
    splits = {names.split_of(tag) for tag in scalars if names.is_loss(tag)}
    if len(scalars) == 1 and folder.startswith(prefix := "".join(scalars).replace("/", "_") + "_"):
        return folder.removeprefix(prefix)
    is_split = names.split_of(folder) and not names.qualifier(folder) and "_" not in folder
    return folder if is_split and not {"train", "validation"} <= splits else ""


def _read(path: Path, scalars: Scalars) -> bool:
    """Whether the file was whole. Its checksums are not read."""
    from google.protobuf.message import DecodeError

    event_type, left = _event_type(), path.stat().st_size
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
                event = event_type.FromString(file.read(length + 4)[:-4])
            except DecodeError:
                return False
            for value in event.summary.values:
                if (number := _scalar(value)) is not None and isinstance(tag := value.tag, str):
                    scalars[tag].extend((event.wall_time, event.step, number))
    return left == 0


@cache
def _event_type() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, pool = descriptor_pb2.FileDescriptorProto(name="event"), descriptor_pool.DescriptorPool()
    for message, fields in _MESSAGES.items():
        add = file.message_type.add(name=message).field.add
        for number, name, kind in map(str.split, fields.split(",")):
            label = "LABEL_REPEATED" if name.endswith("s") else "LABEL_OPTIONAL"
            kind, inner = ("MESSAGE", kind) if kind in _MESSAGES else (kind, None)
            add(name=name, number=int(number), label=label, type=f"TYPE_{kind}", type_name=inner)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def _scalar(value: Any) -> float | None:
    if value.HasField("number"):
        return value.number
    if (tensor := value.tensor).dtype not in _PACKED:
        return None
    if len(tensor.content) == struct.calcsize(_PACKED[tensor.dtype]):
        return struct.unpack(_PACKED[tensor.dtype], tensor.content)[0]
    listed = tensor.floats or tensor.doubles
    return listed[0] if len(listed) == 1 else None
