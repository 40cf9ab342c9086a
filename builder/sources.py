"""The files that a recipe names: found, fetched if need be, and hashed."""

from dataclasses import dataclass
from pathlib import Path

from builder.data.download import DOWNLOADED, Url, download, require_digest
from builder.errors import InputError, listing
from builder.locations import is_url, local_path
from builder.plan_files import refuse_plan
from builder.recipe.schema import Model, Recipe
from builder.store.atomic import write_atomically
from builder.store.cache import Store, version_free
from builder.store.digests import SourceFile, digest_of, signature
from builder.store.versions import module_version

_PARSERS = {
    ".onnx": "onnx",
    ".uff": "uff",
    ".pbtxt": "uff",
    ".weights": "darknet",
    ".pb": "tensorflow",
}
_PARSERS |= dict.fromkeys((".pt", ".pt2", ".pth"), "torch")
_CONVERTERS = {
    "torch": ("torch", "timm", "torchvision", "onnxscript"),
    "tensorflow": ("tf2onnx", "tensorflow"),
}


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
    name: str | None = None  # in a model hub, whose download is then the only file

    @property
    def sha256(self) -> str:
        digests = [file.identity for file in self.files]
        return digests[0] if len(digests) == 1 else digest_of(digests or str(self.standin))

    @property
    def identity(self) -> dict[str, str]:
        converters = {module: module_version(module) for module in _CONVERTERS.get(self.parser, ())}
        return {"parser": self.parser, "sha256": self.sha256, "name": self.name or ""} | converters

    def require_unchanged(self) -> None:
        """Or the cache would file one model's graph under another's hash."""
        if tuple(signature(file.path) for file in self.files) != self.signatures:
            raise InputError(f"{self.files[0].path} changed during the build. Run it again.")


def locate_model(store: Store, recipe: Recipe) -> ModelSource:
    model, head = recipe.model, recipe.head
    if recipe.standin:
        assert model.architecture is not None, "validation asks for it"
        anchors = head.levels[0].anchor_count() if head and head.levels else 3
        classes = head.class_count() if head and head.classes else 80
        maker = "darknet" if model.architecture == "yolov4" else "torch"
        return ModelSource(maker, standin=Standin(model.architecture, classes, anchors))
    if model.name:
        weights = store.run(fetch_named, model.name).file(DOWNLOADED)
        require_digest(model.name, weights.identity, model.sha256)
        return ModelSource("torch", (weights,), (signature(weights.path),), name=model.name)
    assert model.path is not None, "validation asks for it"
    path = local_path(model.path)
    refuse_plan(path, "Give the model that it was built from, such as the .onnx or .pt file.")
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
    for companion in _companions(store, parser, model, files[0]):
        if not companion.is_file():
            what = "its layers" if parser == "darknet" else "its weights"
            remedy = " Put it there, or set model.config." if parser == "darknet" else ""
            raise InputError(f"{path} keeps {what} in {companion}, which is missing.{remedy}")
        signatures.append(signature(companion))
        files.append(SourceFile(companion, store.digests.of_one(companion)))
    return ModelSource(parser, tuple(files), tuple(signatures))


def _companions(store: Store, parser: str, model: Model, file: SourceFile) -> list[Path]:
    path = local_path(model.path or "")
    if parser == "onnx":
        return [path.parent / name for name in store.recall(external_weights, file)]
    if parser == "darknet":
        return [_darknet_config(store, model.config, path.with_suffix(".cfg"))]
    metadata = path.with_suffix(".metadata")  # DonkeyCar's
    return [metadata] if parser == "uff" and metadata.is_file() else []


def _darknet_config(store: Store, config: str | None, beside: Path) -> Path:
    if not config or not is_url(config):
        return local_path(config) if config else beside
    if beside.is_file():
        return beside
    remedy = f"Put the cfg at {beside.absolute()}, or set model.config to where it is."
    return _download_to(store, beside, config, None, remedy)


@version_free
def fetch_named(folder: Path, name: str) -> None:
    from builder.parsers.pytorch import download_weights

    download_weights(name, folder / DOWNLOADED)


def external_weights(folder: Path, model: SourceFile) -> tuple[str, ...]:
    from builder.graph.files import external_files, read_proto

    return tuple(external_files(read_proto(model.path), model.path))


def _fetch(store: Store, model: Model, path: Path) -> Path:
    remedy = f"Put the model's file at {path.absolute()}, or set model.path to where it is."
    if model.url is None or path.exists():
        raise InputError(f"model.path is {path}, which is not a file. {remedy}")
    return _download_to(store, path, model.url, model.sha256, remedy)


def _download_to(store: Store, path: Path, url: str, sha256: str | None, remedy: str) -> Path:
    try:
        fetched = store.run(download, Url(url), sha256)
    except InputError as error:
        raise InputError(f"{error} Download it yourself. {remedy}") from error
    if store.read_only:
        return fetched.folder / DOWNLOADED
    write_atomically(path, fetched.folder / DOWNLOADED)
    return path
