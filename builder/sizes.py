"""Byte counts as people write them."""

import re

from builder.errors import InputError

_UNITS = "kmgt"


def parse_size(size: int | str, what: str) -> int:
    """`4GB` means `4GiB`, as it does for GPU memory everywhere. A bare number is bytes."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", str(size).strip().lower())
    if not match:
        raise InputError(f"{what} is '{size}', which is not a size. Write it like 4GiB or 512MiB.")
    return int(float(match[1]) * 1024 ** (_UNITS.index(match[2]) + 1 if match[2] else 0))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.{unit != 'B':d}f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"
