"""Finding sample files, and choosing among them by content so that names and order never matter."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from builder.errors import InputError, listing
from builder.locations import is_url, local_path, read_text, without_credentials
from builder.store.cache import Store
from builder.store.digests import SourceFile, digest_of

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
TENSOR_SUFFIXES = (".npy", ".npz")
_SAMPLE_SUFFIXES = IMAGE_SUFFIXES + TENSOR_SUFFIXES
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_HELD_OUT_ONE_IN = 8
_MOST_HELD_OUT = 32


class NoSamples(InputError):
    pass


@dataclass(frozen=True)
class Sample:
    digest: str
    path: str | None = None  # None for one that is generated from its digest
    amplitudes: tuple[tuple[str, float], ...] = ()  # of generated float tensors, if not 1

    @property
    def seed(self) -> int:
        return int(self.digest[:12], 16)


@dataclass(frozen=True)
class Samples:
    items: tuple[Sample, ...]

    @classmethod
    def generate(cls, count: int, amplitudes: tuple[tuple[str, float], ...] = ()) -> "Samples":
        return cls(
            tuple(Sample(digest_of([n, amplitudes]), None, amplitudes) for n in range(count))
        )

    @property
    def generated(self) -> bool:
        return self.items[0].path is None

    @property
    def digest(self) -> str:
        return digest_of([sample.digest for sample in self.items])

    @property
    def identity(self) -> str:
        return f"{len(self.items)} samples, {self.digest}"

    def first(self, count: int) -> "Samples":
        return Samples(self.items[:count])

    def split(self) -> tuple["Samples", "Samples | None"]:
        """Those to calibrate on, and those held out for the check."""
        if len(self.items) < 2:
            return self, None
        held = min(max(len(self.items) // _HELD_OUT_ONE_IN, 1), _MOST_HELD_OUT)
        return Samples(self.items[held:]), Samples(self.items[:held])


def find_samples(store: Store, key: str, location: str, sha256: str | None = None) -> Samples:
    """Every distinct sample at `location`, the value of the recipe's `key`."""
    paths = sample_paths(store, key, location, sha256)
    try:
        by_content = dict(zip(store.digests.of(paths), paths, strict=True))
    except OSError as error:
        raise InputError(f"{key}: cannot read {error.filename}: {error.strerror}.") from error
    return Samples(tuple(Sample(digest, by_content[digest]) for digest in sorted(by_content)))


def sample_paths(store: Store, key: str, location: str, sha256: str | None = None) -> list[str]:
    path, name = local_path(location), location.lower()
    if is_url(location) or (name.endswith(_ARCHIVE_SUFFIXES) and path.is_file()):
        path = _unpacked(store, key, location, sha256)
    if path.is_dir():
        found = files_under(path)
    elif path.is_file():
        found = [str(path)] if name.endswith(_SAMPLE_SUFFIXES) else _listed_in(path, key)
    elif glob.has_magic(location):
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
        found = [f for m in matches for f in (files_under(Path(m)) if Path(m).is_dir() else [m])]
    else:
        raise NoSamples(
            f"{key} is '{location}', which does not exist. Give a folder, glob, list file, "
            "archive or URL of images or .npy/.npz tensors."
        )
    samples = sorted({file for file in found if file.lower().endswith(_SAMPLE_SUFFIXES)})
    if not samples:
        raise NoSamples(
            f"{key} is '{without_credentials(location)}', which holds no samples. "
            f"They end in {listing(_SAMPLE_SUFFIXES)}."
        )
    return samples


def files_under(folder: Path) -> list[str]:
    """Follows links, as data sets are often assembled from them, but enters no folder twice."""
    files, visited = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(c for c in children if not c.startswith((".", "__MACOSX", "@eaDir")))
        files += [f"{parent}/{name}" for name in names if not name.startswith(".")]
    return files


def _listed_in(listing_file: Path, key: str) -> list[str]:
    paths = []
    for number, line in enumerate(read_text(listing_file, key).splitlines(), 1):
        name = line.strip().strip('"')
        if not name or name.startswith("#"):
            continue
        places = listing_file.parent / name, Path(name)
        path = next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113
        if path is None or not name.lower().endswith(_SAMPLE_SUFFIXES):
            raise InputError(
                f"Line {number} of {listing_file} is '{name:.200}', which is not an image or "
                "tensor file, either beside the list or in the working directory."
            )
        paths.append(str(path))
    return paths


def _unpacked(store: Store, key: str, location: str, sha256: str | None) -> Path:
    from builder.data.archives import UNPACKED, unpack
    from builder.data.download import DOWNLOADED, Url, download, require_digest

    if is_url(location):
        try:
            fetched = store.run(download, Url(location), sha256)
        except InputError as error:
            raise InputError(
                f"{error} Put that archive anywhere, say data/samples.zip, and add "
                f"{key}=data/samples.zip; or set {key} to a folder of your own samples."
            ) from error
        archive = fetched.file(DOWNLOADED)
    else:
        archive = SourceFile(local_path(location), store.digests.of_one(local_path(location)))
        require_digest(location, archive.identity, sha256)
    return store.run(unpack, archive).folder / UNPACKED
