"""The evidence as one offline HTML page, without scripts."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fitdoctor.core.evidence import Evidence
from fitdoctor.core.recipe import spell
from fitdoctor.report import charts, figures, wording


def page(evidence: Evidence) -> str:
    """A complete document that needs no other file and no network."""
    return _TEMPLATES.get_template("page.html").render(evidence=evidence)


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else wording.printable(str(value))


_TEMPLATES = Environment(
    loader=PackageLoader("fitdoctor.report"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(charts=charts, figures=figures, wording=wording, spell=spell)
_TEMPLATES.filters.update(number=wording.number, words=wording.words, shortened=wording.shortened)
