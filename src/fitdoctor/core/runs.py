"""A training run that fitdoctor only watched or read about."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Run:
    """Where a diagnosed run came from, and which of its series were used."""

    name: str
    format: str  # such as "Lightning CSV", "arrays" or "live"
    series: dict[str, str] = field(default_factory=dict)  # the log's name for each role
    notes: list[str] = field(default_factory=list)  # on how it was read, such as joined restarts
