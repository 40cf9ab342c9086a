"""The zip file that torch.save and torch.export.save both write."""

import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path

from builder.errors import InputError

PICKLE = "data.pkl"
_MOST_EXPANSION = 16  # PyTorch does not compress at all


class Archive(ExitStack):
    """Entries go by their names inside the one top folder."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        try:
            self._zip = self.enter_context(zipfile.ZipFile(path))
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(
                f"{path} is not a file of PyTorch 1.6 or later. It may be cut short, a web page "
                "or a Git LFS pointer: download or save it again."
            ) from error
        self.entries = {info.filename.partition("/")[2]: info for info in self._zip.infolist()}
        unpacked = sum(info.file_size for info in self.entries.values())
        if unpacked > _MOST_EXPANSION * path.stat().st_size + 2**20:
            self.close()
            raise InputError(f"{path} unpacks to over {_MOST_EXPANSION} times its size, the limit.")

    @property
    def is_checkpoint(self) -> bool:
        return PICKLE in self.entries

    def read(self, name: str) -> bytes:
        try:
            return self._zip.read(self.entries[name])
        except (KeyError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise self.damaged(error) from error

    def damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is damaged ({error!r:.120}). Copy or save it again.")

    def read_description(self, name: str, most_mebibytes: int = 64) -> bytes:
        """An entry that is parsed, which takes far longer than reading weights."""
        if name in self.entries and self.entries[name].file_size > most_mebibytes * 2**20:
            raise InputError(f"{self.path} holds a {name} over {most_mebibytes} MiB, the limit.")
        return self.read(name)
