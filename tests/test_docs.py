"""The docs' commands run, their recipes are valid, and their links lead somewhere.

A block marked `gpu` runs only with one. One marked `norun` needs a download or a cluster, so its
builder commands are only parsed.
"""

import dataclasses
import os
import re
import shlex
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from builder.cli.arguments import parse_arguments
from builder.recipe.compose import compose_jobs
from builder.recipe.overrides import is_for_hydra
from builder.recipe.schema import Recipe
from builder.records import alternatives, field_types
from tests.support import ROOT, finding_the_checkout, write_convnet, write_images

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+) ?(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def parse_commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:3] == ["python", "-m", "builder"]:
            verb, arguments = parse_arguments(words[3:])
            if verb in ("build", "plan"):
                own = [word for word in arguments.overrides if not is_for_hydra(word)]
                assert compose_jobs(own, arguments.multirun)


def follow(page, on_gpu):
    """As a reader would, from top to bottom in one folder."""
    write_convnet(name="other")
    Path("models").mkdir()
    Path("model.onnx").rename("models/net.onnx")
    write_images("data/images")
    environment = finding_the_checkout() | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    for language, mark, text in blocks(page):
        assert mark in ("", "gpu", "norun")
        if language == "yaml":
            named = re.match(r"# (recipes/\w+\.yaml)", text)
            path = Path(named[1] if named else "recipes/example.yaml")
            path.write_text(text)
            assert compose_jobs([f"recipe={path.stem}"])
        elif language in ("sh", "python") and (not mark or (mark == "gpu" and on_gpu)):
            program = ["bash", "-e"] if language == "sh" else [sys.executable]
            done = subprocess.run(
                [*program, "-c", text], env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{text}\n{done.stderr}"
        elif language == "sh":
            parse_commands(text)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_page_can_be_followed(page):
    follow(page, on_gpu=False)


@pytest.mark.gpu
def test_the_runtimes_page_can_be_followed_on_a_gpu():
    follow(ROOT / "docs/runtime.md", on_gpu=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, anchor)
        assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


def keys_of(kind):
    for option in alternatives(kind):
        if typing.get_origin(option) is tuple:
            yield from keys_of(typing.get_args(option)[0])
        elif dataclasses.is_dataclass(option):
            for name, inner in field_types(option).items():
                yield name
                yield from keys_of(inner)


def test_every_key_is_documented():
    spans = re.findall(r"`([^`\n]+)`", "".join(page.read_text() for page in PAGES))
    assert set(keys_of(Recipe)) <= set(re.findall(r"\w+", " ".join(spans)))
