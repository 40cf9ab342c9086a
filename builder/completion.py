"""Filling in what a recipe leaves to its files: class names, the head, pre-processing."""

from dataclasses import dataclass, replace
from pathlib import Path

from builder.errors import InputError
from builder.locations import local_path, read_text
from builder.recipe.schema import Head, Image, Input, Recipe
from builder.recipe.validation import validate
from builder.sources import ModelSource
from builder.store.cache import Store

_DESCRIBING = ("darknet", "torch")


@dataclass(frozen=True)
class Description:
    """What a model's file says of itself, beyond its graph."""

    head: Head | None = None
    image: Image | None = None  # of its only input


def with_class_names(recipe: Recipe) -> Recipe:
    head = recipe.head
    if head is None or not isinstance(head.classes, str):
        return recipe
    lines = read_text(local_path(head.classes), "head.classes, a file of names:").splitlines()
    names = tuple(line.strip() for line in lines if line.strip())
    if not names:
        raise InputError(
            f"head.classes is {head.classes}, which is empty. Put a name on each line."
        )
    return replace(recipe, head=replace(head, classes=names))


def completed(
    store: Store, recipe: Recipe, source: ModelSource, image_keys: tuple[str, ...]
) -> Recipe:
    """The recipe's own keys win. `image_keys` are those that it sets in its first image."""
    found = described(store, source)
    head, inputs = recipe.head, recipe.inputs
    if found.head and (head or not recipe.outputs):  # a cut model no longer ends in its head
        head = head or Head()
        head = replace(
            head,
            type=head.type or found.head.type,
            classes=head.classes or found.head.classes,
            levels=head.levels or found.head.levels,
            new_coords=head.new_coords or found.head.new_coords,
        )
    if found.image and len(inputs) < 2:
        entry = inputs[0] if inputs else Input()
        own = {key: getattr(entry.image, key) for key in image_keys}
        inputs = (replace(entry, image=replace(found.image, **own)),)
    for key in ("type", "classes") if head else ():
        if getattr(head, key) is None:
            raise InputError(f"head.{key} is missing, and the model's file does not say. Set it.")
    recipe = replace(recipe, head=head, inputs=inputs)
    validate(recipe)
    return recipe


def described(store: Store, source: ModelSource) -> Description:
    return store.recall(describe, source) if source.parser in _DESCRIBING else Description()


def describe(folder: Path, source: ModelSource) -> Description:
    from builder.parsers.dispatch import parser_of

    return parser_of(source).describe(source)
