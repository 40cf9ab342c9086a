"""report.html: one file, with nothing to fetch."""

from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from builder.manifest import Manifest
from builder.report.summary import summarize

if TYPE_CHECKING:
    from builder.report.table import Row


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("builder.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)


def sweep_page(rows: list["Row"]) -> str:
    from builder.report.table import COLUMNS

    return _render("sweep.html", rows=rows, columns=COLUMNS)


def build_page(manifest: Manifest) -> str:
    return _render("build.html", manifest=manifest, summary=summarize(manifest))
