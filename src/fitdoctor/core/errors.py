"""The exceptions that mean "the user can put this right"."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the cause and the way out; the command exits with 2."""


class MissingExtra(ImportError):
    """An optional library is not installed. The command exits with 2."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around the imports of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{feature} needs the package {error.name}. Install fitdoctor with its extra "
            f'"{extra}": in a clone, pip install ".[{extra}]"'
        ) from error
