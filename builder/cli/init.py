"""`init`: write a first recipe."""

import argparse
import re
from pathlib import Path

from builder.cli.display import say
from builder.drafting import from_trtexec
from builder.drafting.draft import SCHEMA_FILE, Draft
from builder.drafting.from_model import describe_model
from builder.errors import InputError, listing
from builder.locations import local_path
from builder.recipe.files import local_recipes
from builder.recipe.json_schema import recipe_schema
from builder.records import GAP
from builder.store.atomic import write_atomically


def run(arguments: argparse.Namespace) -> int:
    draft = Draft()
    formats = from_trtexec.translate(draft, arguments.trtexec) if arguments.trtexec else {}
    location = arguments.model or draft.keys.get("model", {}).get("path")
    if not location:
        raise InputError(
            "Give a model's file, or --trtexec with a command that has --onnx or --uff."
        )
    name = arguments.name or re.sub(r"\W+", "_", Path(location).stem)
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"'{name}' cannot name a recipe. Give --name, of letters, digits and _.")
    if name in local_recipes():
        raise InputError(
            f"{local_recipes()[name]} exists already. Give another --name, or remove it."
        )
    outputs = []
    if arguments.model or local_path(location).exists():
        outputs = describe_model(draft, location, guess=not arguments.trtexec)
    inputs = [entry["name"] for entry in draft.keys["inputs"]]
    for flag, names in ("inputIOFormats", inputs), ("outputIOFormats", outputs):
        if flag in formats:
            from_trtexec.set_formats(draft, flag, formats[flag], names or [GAP])
    draft.set(
        "precision",
        draft.keys.get("precision", "fp16"),
        "fp32, tf32, fp16, bf16, int8, fp8 or auto.",
    )
    draft.set(
        "calibrator.data", None, "int8 and fp8 need a hundred or so real samples: a folder, say."
    )
    path = Path("recipes", f"{name}.yaml")
    write_atomically(path.with_name(SCHEMA_FILE), recipe_schema())
    write_atomically(path, draft.text())
    if draft.dropped:
        say(f"warning: not carried over: {listing(draft.dropped, len(draft.dropped))}")
    filling = f"fill in each {GAP} under {listing(draft.gaps())}, then " if draft.gaps() else ""
    say(f"next, {filling}run: python -m builder recipe={name}")
    print(path)
    return 0
