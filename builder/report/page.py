"""report.html: one file, with nothing to fetch and no script."""

import json
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from builder.manifest import ENGINE, Manifest, builds_in
from builder.records import from_plain
from builder.report.charts import Variant, trade_offs
from builder.report.exhibit import Exhibit
from builder.report.summary import summarize
from builder.sizes import format_size

_MOST_SIBLINGS = 11


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("builder.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)


def sweep_page(cells: list[list[str]], links: list[str | None], variants: Sequence[Variant]) -> str:
    """The first row of `cells` is the heading."""
    return _render("sweep.html", cells=cells, links=links, charts=trade_offs(variants))


def build_page(manifest: Manifest, directory: Path, engine: Path, gallery: Path | None) -> str:
    variants = [_variant(manifest, engine, own=True)]
    for sibling, other in builds_in(directory.parent).items():
        comparable = (
            other.sources["model"] == manifest.sources["model"] and other.key != manifest.key
        )
        if comparable and other.tensors == manifest.tensors and len(variants) <= _MOST_SIBLINGS:
            variants.append(_variant(other, sibling / ENGINE))
    exhibits = json.loads(gallery.read_text()) if gallery else []
    classes = manifest.head.classes if manifest.head else None
    return _render(
        "build.html",
        manifest=manifest,
        size=format_size(engine.stat().st_size),
        summary=summarize(manifest),
        charts=trade_offs(variants),
        exhibits=[from_plain(Exhibit, exhibit) for exhibit in exhibits],
        names=classes if isinstance(classes, tuple) else None,
    )


def _variant(manifest: Manifest, engine: Path, own: bool = False) -> Variant:
    milliseconds = manifest.latency.milliseconds if manifest.latency else None
    label = f"{manifest.precision}{' (this)' if own else ''}"
    return Variant(
        label, manifest.precision, manifest.checks.drop, engine.stat().st_size, milliseconds, own
    )
