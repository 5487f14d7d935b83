"""The evidence as one offline HTML page, without scripts."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from fitdoctor.core.evidence import Evidence
from fitdoctor.core.settings import spell
from fitdoctor.report import (
    charts,
    checks,
    curves,
    figures,
    glossary,
    kinds,
    layers,
    mistakes,
    wording,
)

_RIGHT_TO_LEFT = r"\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
_RIGHT_TO_LEFT_WORD = rf"[{_RIGHT_TO_LEFT}][{_RIGHT_TO_LEFT}\w\u200c]*"
_RIGHT_TO_LEFT_PHRASE = re.compile(rf"{_RIGHT_TO_LEFT_WORD}(?:[ -]{_RIGHT_TO_LEFT_WORD})*")


def page(evidence: Evidence) -> str:
    """A complete document that needs no other file and no network."""
    template = TEMPLATES.get_template("page.html")
    return template.render(evidence=evidence, kind=kinds.kind_of(evidence))


def framed(document: str, text: str) -> str:
    """For a notebook: no style crosses a frame. Viewers that remove frames keep the text."""
    template = TEMPLATES.get_template("frame.html")
    return template.render(document=escape(document), text=escape(text))


def _as_text(value: object) -> Markup:
    """Hebrew or Arabic is set apart, or it would drag the numbers beside it out of order."""
    if isinstance(value, Markup):
        return value
    return Markup(_RIGHT_TO_LEFT_PHRASE.sub(r"<bdi>\g<0></bdi>", str(_plain(value))))


def _plain(value: object) -> Markup:
    """For places that hold no elements: attributes and the title."""
    return escape(wording.printable(str(value)))


TEMPLATES = Environment(
    loader=PackageLoader("fitdoctor.report"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(
    charts=charts,
    checks=checks,
    curves=curves,
    figures=figures,
    glossary=glossary,
    kinds=kinds,
    layers=layers,
    mistakes=mistakes,
    spell=spell,
    wording=wording,
)
TEMPLATES.filters.update(number=wording.number, words=wording.words, shortened=wording.shortened)
TEMPLATES.filters.update(plain=_plain, layer_name=wording.layer_name)
