"""Fetching a file, as a cached step."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from builder.errors import InputError
from builder.locations import without_credentials
from builder.progress import log, track
from builder.store.cache import version_free
from builder.store.digests import digest_of

DOWNLOADED = "download"
_TIMEOUT_SECONDS = (10, 60)  # to connect, and between blocks


@dataclass(frozen=True)
class Url:
    address: str

    @property
    def identity(self) -> str:
        """Records in a shared cache must not hold credentials."""
        return f"{self} #{digest_of(self.address)[:16]}"

    def __str__(self) -> str:
        return without_credentials(self.address)


@version_free
def download(folder: Path, url: Url, sha256: str | None) -> None:
    import requests

    log.info("downloading %s", url)
    digest = hashlib.sha256()
    try:
        with requests.get(url.address, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if not response.ok:
                raise InputError(f"{url} answered {response.status_code} {response.reason}.")
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise InputError(f"{url} answered with a web page, not the file.")
            size = int(response.headers.get("Content-Length", 0)) or None
            with (folder / DOWNLOADED).open("wb") as file, track("download", size) as advance:
                for block in response.iter_content(2**18):
                    digest.update(block)
                    advance(file.write(block))
    except requests.RequestException as error:
        # Its text repeats the address, credentials and all.
        raise InputError(f"Cannot download {url}: {type(error).__name__}.") from None
    require_digest(str(url), digest.hexdigest(), sha256)


def require_digest(what: str, found: str, expected: str | None) -> None:
    if expected and found != expected.lower():
        raise InputError(f"{what} has SHA-256 {found}, but the recipe's sha256 is {expected}.")
