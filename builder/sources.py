"""The files that a recipe names: found, fetched if need be, and hashed."""

from dataclasses import dataclass, replace
from pathlib import Path

from builder.data.download import DOWNLOADED, Url, download, require_digest
from builder.errors import InputError, listing
from builder.locations import local_path, read_text
from builder.recipe.schema import Model, Recipe
from builder.store.atomic import write_atomically
from builder.store.cache import Store
from builder.store.digests import SourceFile, digest_of, signature

_PARSERS = {".onnx": "onnx"}


@dataclass(frozen=True)
class Standin:
    architecture: str
    classes: int
    anchors: int


@dataclass(frozen=True)
class ModelSource:
    parser: str
    files: tuple[SourceFile, ...] = ()  # the model, then what it refers to
    signatures: tuple[tuple[int, ...], ...] = ()
    standin: Standin | None = None

    @property
    def sha256(self) -> str:
        digests = [file.identity for file in self.files]
        return digests[0] if len(digests) == 1 else digest_of(digests or str(self.standin))

    @property
    def identity(self) -> dict[str, str]:
        return {"parser": self.parser, "sha256": self.sha256}

    def require_unchanged(self) -> None:
        """Or the cache would file one model's graph under another's hash."""
        if tuple(signature(file.path) for file in self.files) != self.signatures:
            raise InputError(f"{self.files[0].path} changed during the build. Run it again.")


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


def locate_model(store: Store, recipe: Recipe) -> ModelSource:
    model, head = recipe.model, recipe.head
    if recipe.standin:
        assert model.architecture is not None, "validation asks for it"
        anchors = len(head.levels[0].anchor_sizes()) // 2 if head and head.levels else 3
        classes = head.class_count() if head else 80
        return ModelSource("standin", standin=Standin(model.architecture, classes, anchors))
    assert model.path is not None, "validation asks for it"
    path = local_path(model.path)
    parser = recipe.parser or _PARSERS.get(path.suffix.lower())
    if parser is None:
        raise InputError(
            f"model.path is {path}, and its suffix does not say its format. Known suffixes: "
            f"{listing(_PARSERS)}. Set parser, or convert the model."
        )
    if not path.is_file():
        path = _fetch(store, model, path)
    signatures = [signature(path)]
    files = [SourceFile(path, store.digests.of_one(path))]
    try:
        require_digest(str(path), files[0].identity, model.sha256)
    except InputError as error:
        remedy = "Replace the file; or, if it is the one you want, set model.sha256=null."
        raise InputError(f"{error} {remedy}") from error
    for name in store.recall(external_weights, files[0]):
        companion = path.parent / name
        if not companion.is_file():
            raise InputError(f"{path} keeps its weights in {companion}, which is missing.")
        signatures.append(signature(companion))
        files.append(SourceFile(companion, store.digests.of_one(companion)))
    return ModelSource(parser, tuple(files), tuple(signatures))


def external_weights(folder: Path, model: SourceFile) -> tuple[str, ...]:
    from builder.graph.files import external_files, read_proto

    return tuple(external_files(read_proto(model.path), model.path))


def _fetch(store: Store, model: Model, path: Path) -> Path:
    remedy = f"Put the model's file at {path.absolute()}, or set model.path to where it is."
    if model.url is None or path.exists():
        raise InputError(f"model.path is {path}, which is not a file. {remedy}")
    try:
        fetched = store.run(download, Url(model.url), model.sha256)
    except InputError as error:
        raise InputError(f"{error} Download it yourself. {remedy}") from error
    if store.read_only:
        return fetched.folder / DOWNLOADED
    write_atomically(path, fetched.folder / DOWNLOADED)
    return path
