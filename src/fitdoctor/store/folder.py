"""Writes and reads the result folder.

`report.json` names the model's file, and replacing it is the one step that switches the folder
from one result to the next. Whatever a result displaces is first copied to `earlier/N`.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import FORMAT, Evidence
from fitdoctor.core.machine import writing_to

if TYPE_CHECKING:
    from fitdoctor.backends.mlp.model import Model

REPORT, PAGE, SUSPECTS = "report.json", "report.html", "suspects.csv"
WEIGHTS = "weights.safetensors"  # of a user's own network
EARLIER = "earlier"
_LOCK, _STAGING = ".lock", ".saving"
_MODEL_FILES = f"model-{'[0-9a-f]' * 16}.safetensors"


class _Version(msgspec.Struct):
    format: int


def to_json(evidence: Evidence) -> bytes:
    compact = msgspec.json.encode(evidence, enc_hook=lambda numpy_scalar: numpy_scalar.item())
    return msgspec.json.format(compact) + b"\n"


def check_writable(folder: Path) -> None:
    """Fails before the study what would otherwise fail after it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot save in {folder}: {nearest} is a file. Choose another folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot save in {folder}: {nearest} is read-only. Choose another folder.")


def result_files(folder: Path) -> list[Path]:
    named = [folder / name for name in (REPORT, PAGE, SUSPECTS, WEIGHTS)]
    return [path for path in (*named, *folder.glob(_MODEL_FILES)) if path.exists()]


def write(
    folder: Path, evidence: Evidence, model: bytes | None, extras: Mapping[str, bytes]
) -> Path | None:
    """Returns where an earlier result went, if there was one."""
    from filelock import FileLock

    check_writable(folder)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    files = {_model_name(evidence): model} if model else {}
    files |= {REPORT: to_json(evidence), **extras}
    with writing_to(folder), FileLock(folder / _LOCK):
        displaced, staging = result_files(folder), folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)  # of a run that was killed while it saved
        staging.mkdir()
        try:
            for file, content in files.items():
                _write_through(staging / file, [content])
            kept = _keep(displaced, staging / EARLIER, folder / EARLIER) if displaced else None
            for file in files:
                (staging / file).replace(folder / file)
        finally:
            shutil.rmtree(staging)
        for path in displaced:
            if path.name not in files:
                path.unlink()
    return kept


def replace_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write a file whole, or leave what was there."""
    parts = [content] if isinstance(content, bytes) else content
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():  # a pipe or a device, which must stay one
        with path.open("wb") as file:
            file.writelines(parts)
        return
    path = path.resolve()
    check_writable(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(path), tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as name:
        _write_through(Path(name) / path.name, parts)
        (Path(name) / path.name).replace(path)


def _write_through(path: Path, parts: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def _keep(paths: list[Path], staging: Path, archive: Path) -> Path:
    staging.mkdir()
    for path in paths:
        shutil.copy2(path, staging)
    archive.mkdir(exist_ok=True)
    return staging.rename(next(p for n in count(1) if not (p := archive / str(n)).exists()))


def _model_name(evidence: Evidence) -> str:
    return f"model-{evidence.model_id}.safetensors"


def read(folder: Path) -> tuple[Evidence, "Model | None", bytes | None]:
    """The evidence, and the model of a table or the weights of a user's module."""
    from safetensors import SafetensorError

    from fitdoctor.store import model_file

    if not (folder / REPORT).is_file():
        raise InputError(
            f"{folder} is not a result folder: it has no {REPORT}. Give one that `fit` wrote."
        )
    try:
        text = (folder / REPORT).read_bytes()
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT:
            raise InputError(
                f"{folder} is in format {version}, from a newer fitdoctor; this one reads up to "
                f"format {FORMAT}. Upgrade fitdoctor."
            )
        evidence = msgspec.json.decode(text, type=Evidence)
        if evidence.model_id is None:
            is_treated_module = evidence.subject == "module" and evidence.snippet
            has_weights = is_treated_module or (folder / WEIGHTS).is_file()  # a script's too
            return evidence, None, (folder / WEIGHTS).read_bytes() if has_weights else None
        content = (folder / _model_name(evidence)).read_bytes()
        if model_file.model_id(content) != evidence.model_id:
            raise ValueError(f"{_model_name(evidence)} is not as it was saved")
        return evidence, model_file.from_bytes(content), None
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read the result in {folder}: {error}.") from error
    except (
        ValueError,
        KeyError,
        OSError,
        RecursionError,
        SafetensorError,
        msgspec.DecodeError,
    ) as error:
        raise InputError(
            f"The result in {folder} is damaged ({error}). Restore it from a copy, or fit again."
        ) from error
