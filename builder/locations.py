"""Where a recipe's paths and URLs point."""

from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from builder.errors import InputError

PACKAGE = Path(__file__).parent
_PACKAGE_PREFIX = "pkg://"
# Query parameters that only say which file is meant. Any other may be a signature or a token.
_PUBLIC_PARAMETERS = {"confirm", "dl", "download", "export", "id", "raw"}


def shipped(folder: str) -> Path:
    """`conf` and `recipes` lie inside the package in a wheel, and beside it in a checkout."""
    inside = PACKAGE / folder
    return inside if inside.is_dir() else PACKAGE.parent / folder


def local_path(location: str) -> Path:
    if location.startswith(_PACKAGE_PREFIX):
        return PACKAGE / "assets" / location.removeprefix(_PACKAGE_PREFIX)
    return Path(location).expanduser() if location.startswith("~/") else Path(location)


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def without_credentials(location: str) -> str:
    """The location as it may be shown, logged and published."""
    if not is_url(location):
        return location
    try:
        parts = urlsplit(location)
    except ValueError as error:
        raise InputError(f"A URL in the recipe is malformed: {error}.") from error
    query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] in _PUBLIC_PARAMETERS])
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query, fragment="").geturl()


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {what} {path}: it is not UTF-8. Save it so.") from error
