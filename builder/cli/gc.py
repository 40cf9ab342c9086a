"""`gc`: free the cache."""

import argparse
import math
import re
from pathlib import Path

from builder.cli.display import say
from builder.errors import InputError
from builder.sizes import format_size, parse_size
from builder.store.cleaning import cached_items, clean

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DEFAULT_AGE = "30d"


def run(arguments: argparse.Namespace) -> int:
    root, size, age = Path(arguments.cache_dir), arguments.max_size, arguments.max_age
    most_bytes = math.inf if size is None else parse_size(size, "--max-size")
    most_seconds = _parse_age(age or _DEFAULT_AGE) if age or size is None else math.inf
    before, freed = sum(item.size for item in cached_items(root)), 0
    for item in clean(root, most_bytes, most_seconds, arguments.dry_run):
        freed += item.size
        print(f"{format_size(item.size):>10}  {item.path}")
    verb = "would free" if arguments.dry_run else "freed"
    say(f"{verb} {format_size(freed)} of {root}, leaving {format_size(max(before - freed, 0))}")
    return 0


def _parse_age(age: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip().lower())
    if not match:
        raise InputError(f"--max-age is '{age}'. Write it like 30d, with one of s, m, h, d or w.")
    return float(match[1]) * _SECONDS[match[2]]
