"""Where in the user's own code something happens."""

import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType

from torch import nn

from fitdoctor.checks.places import Place

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("scripts"),
    str(Path(__file__).parents[2]),
    "<frozen",
    "<string>",
    "<eval_with_key>",
)


@cache
def _is_users(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or file.startswith(_LIBRARIES))


def users_frames(up_to: CodeType | None = None) -> Iterator[FrameType]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not up_to:
        if _is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def here(up_to: CodeType | None = None) -> Place | None:
    frame = next(users_frames(up_to), None)
    return frame and Place(frame.f_code.co_filename, frame.f_lineno)


def name_of(thing: object, default: str) -> str:
    """What the user's code calls it, where that is running now. It may be a part of a module."""
    scopes = [scope for frame in users_frames() for scope in (frame.f_locals, frame.f_globals)]
    variables = [variable for scope in scopes for variable in list(scope.items())]
    for name, value in variables:
        if value is thing:
            return name
    for name, value in variables:
        for path, part in value.named_modules() if issubclass(type(value), nn.Module) else ():
            if part is thing:
                return name + re.sub(r"\.(\d+)\b", r"[\1]", f".{path}")
    return default


def running_framework() -> str:
    """The library whose trainer has led to the present call, if any."""
    modules = {frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None)}
    if "transformers.trainer" in modules:
        return "transformers"
    if any("lightning" in name and name.endswith("trainer.trainer") for name in modules):
        return "lightning"
    return ""
