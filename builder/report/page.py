"""report.html: one file, with nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from builder.manifest import Manifest
from builder.report.summary import summarize


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("builder.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)


def build_page(manifest: Manifest) -> str:
    return _render("build.html", manifest=manifest, summary=summarize(manifest))
