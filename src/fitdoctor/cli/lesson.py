"""`fitdoctor lesson`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, models

from fitdoctor.cli.shared import note
from fitdoctor.lessons import TOPICS, teach


def _knob(name: str) -> models.OptionInfo:
    uses = [
        f"{key}: {topic.knobs[name].meaning}."
        for key, topic in TOPICS.items()
        if name in topic.knobs
    ]
    return Option(metavar="N", help=" ".join(f"In {use}" for use in uses))


def lesson(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Without one, the lessons are listed.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the page.")] = Path(
        "fitdoctor-lessons"
    ),
    rows: Annotated[int | None, _knob("rows")] = None,
    noise: Annotated[float | None, _knob("noise")] = None,
    penalty: Annotated[float | None, _knob("penalty")] = None,
    rate: Annotated[float | None, _knob("rate")] = None,
    layers: Annotated[int | None, _knob("layers")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Draw other random data.")] = None,
) -> None:
    """Run a classic experiment on overfitting or gradients. Writes a page with pictures."""
    from rich.console import Console

    from fitdoctor.store.folder import check_writable, replace_file

    if name is None:
        for key, topic in TOPICS.items():
            options = " ".join(f"--{knob}" for knob in topic.knobs if knob != "seed")
            print(f"{key:14}{topic.question:49}{options}")
        note("Run one with: fitdoctor lesson NAME", "\n")
        return
    check_writable(out)
    knobs = {
        "rows": rows,
        "noise": noise,
        "penalty": penalty,
        "rate": rate,
        "layers": layers,
        "seed": seed,
    }
    with Console(stderr=True).status("Running the experiments"):
        taught = teach(name, {knob: value for knob, value in knobs.items() if value is not None})
    page = out / f"{taught.name}.html"
    replace_file(page, taught.to_html().encode())
    Console().print(taught)
    note(f"The page, with its pictures, is {page}", "\n")
