"""Unpacking an archive of samples, as a cached step."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from builder.errors import InputError
from builder.store.cache import version_free
from builder.store.digests import SourceFile

UNPACKED = "files"
MOST_MEMBERS = 1_000_000
LARGEST_EXPANSION = 200  # times the archive's size; photographs and tensors barely compress
_ALWAYS_ALLOWED = 2**28


@version_free
def unpack(folder: Path, archive: SourceFile) -> None:
    """Writes regular files only, so no link can lead a later member out of the folder."""
    limit = max(_ALWAYS_ALLOWED, LARGEST_EXPANSION * archive.path.stat().st_size)
    (folder / UNPACKED).mkdir()
    total = 0
    try:
        for count, (name, size, content) in enumerate(_members(archive.path)):
            relative, total = PurePosixPath(name.replace("\\", "/")), total + size
            if relative.is_absolute() or ".." in relative.parts:
                raise InputError(f"The archive holds '{name}', which lies outside it. Repack it.")
            if total > limit or count >= MOST_MEMBERS:
                raise InputError(
                    f"The archive is past the limits: {MOST_MEMBERS} files, and "
                    f"{LARGEST_EXPANSION} times its own size. Unpack it and name the folder."
                )
            target = folder / UNPACKED / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                while block := content.read(2**20):
                    file.write(block)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{archive.path} is not a readable zip or tar archive: {str(error).splitlines()[0]}"
        ) from error


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if zipfile.is_zipfile(path) and not tarfile.is_tarfile(path):
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, zipped.open(info)
        return
    with tarfile.open(path) as tarred:
        for member in tarred:
            if member.isfile() and (content := tarred.extractfile(member)):
                yield member.name, member.size, content
