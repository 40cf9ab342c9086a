"""The versions of the code that shapes a step's result, read without importing it."""

import functools
from importlib.util import find_spec
from pathlib import Path

from builder.locations import PACKAGE
from builder.store.digests import FileDigests, digest_of

_LIBRARIES = ("numpy", "onnx", "onnx_graphsurgeon", "onnxruntime", "cv2")
_DISTRIBUTIONS = {"cv2": "opencv"}


def code_versions(digests: FileDigests) -> dict[str, str]:
    # A checkout changes without its version number changing.
    source = digest_of(digests.of(_source_files()))
    return {"builder": source[:16]} | library_versions()


@functools.cache
def _source_files() -> list[Path]:
    return sorted(PACKAGE.rglob("*.py"))


@functools.cache
def library_versions() -> dict[str, str]:
    return {module: module_version(module) for module in _LIBRARIES}


def module_version(module: str) -> str:
    """From the name of the folder that installers leave; importlib.metadata is far slower."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        return "absent"
    site = Path(spec.origin).parent.parent
    pattern = f"{_DISTRIBUTIONS[module]}*" if module in _DISTRIBUTIONS else f"{module}[-_]*"
    found = [path.name.removesuffix(".dist-info") for path in site.glob(f"{pattern}.dist-info")]
    exact = [name for name in found if name.startswith(f"{module}-")]
    if found:
        return "+".join(sorted(name.rpartition("-")[2] for name in exact or found))
    return str(__import__(module).__version__)
