"""Ground truth for the check: COCO JSON, a folder of YOLO text files, or a table of classes."""

import csv
import json
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from builder.data.samples import Samples, files_under
from builder.errors import InputError
from builder.locations import local_path, read_text
from builder.store.digests import FileDigests, digest_of

_FILE_COLUMNS = ("file", "filename", "file_name", "image", "path")
_CLASS_COLUMNS = ("class_index", "class", "label", "index", "target")


@dataclass(frozen=True)
class Labels:
    """A label source, known to a key by its content and by which sample has which name."""

    path: Path
    identity: str


@dataclass(frozen=True)
class Box:
    class_index: int
    left_top_size: tuple[float, ...]
    crowd: bool = False


@dataclass(frozen=True)
class Truth:
    boxes: list[Box] = field(default_factory=list)
    relative: bool = False  # boxes are fractions of the picture, not pixels
    class_index: int | None = None


def find_labels(digests: FileDigests, location: str, samples: Samples) -> Labels:
    path = local_path(location)
    if not path.exists():
        raise InputError(
            f"validation.labels is '{location}', which does not exist. Give a COCO .json, a "
            "folder of YOLO .txt files, or a .csv of file names and class indices."
        )
    files = sorted(files_under(path)) if path.is_dir() else [str(path)]
    names = [Path(name).name for name in (*files, *(s.path or "" for s in samples.items))]
    return Labels(path, digest_of([digests.of(files), names]))


def read_labels(labels: Labels, samples: Samples) -> list[Truth]:
    """The truth of each sample, matched by file name without its suffix."""
    path, stems = labels.path, [_stem(sample.path or "") for sample in samples.items]
    if len(set(stems)) < len(stems):
        twice = next(stem for stem in stems if stems.count(stem) > 1)
        raise InputError(f"Two samples are named '{twice}', so labels cannot tell them apart.")
    try:
        if path.is_dir():
            truths = _read_yolo(path, set(stems))
        else:
            truths = _read_coco(path) if path.suffix.lower() == ".json" else _read_classes(path)
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise InputError(
            f"Cannot read the labels in {path} ({type(error).__name__}: {error}). They must be "
            "COCO JSON, YOLO text (class x y width height), or rows of a file and a class index."
        ) from error
    missing = [stem for stem in stems if stem not in truths]
    # In YOLO's format, a picture with nothing in it has no file.
    if missing and (len(missing) == len(stems) or not path.is_dir()):
        raise InputError(f"{path} has no label for {len(missing)} samples, such as '{missing[0]}'.")
    return [truths.get(stem, Truth()) for stem in stems]


def _stem(name: str) -> str:
    """Composed, since macOS spells an accent in a file's name as two characters."""
    return unicodedata.normalize("NFC", PurePosixPath(name.strip().replace("\\", "/")).stem)


def _read_coco(path: Path) -> dict[str, Truth]:
    document = json.loads(read_text(path, "the labels"))
    # Ids have gaps and names have variants, so a class is its position.
    classes = {category["id"]: index for index, category in enumerate(document["categories"])}
    by_id = {image["id"]: Truth() for image in document["images"]}
    for entry in document["annotations"]:
        box = Box(classes[entry["category_id"]], tuple(entry["bbox"]), bool(entry.get("iscrowd")))
        by_id[entry["image_id"]].boxes.append(box)
    return {_stem(image["file_name"]): by_id[image["id"]] for image in document["images"]}


def _read_yolo(folder: Path, wanted: set[str]) -> dict[str, Truth]:
    truths = {}
    for path in map(Path, files_under(folder)):
        if path.suffix.lower() == ".txt" and (stem := _stem(path.name)) in wanted:
            truth = truths[stem] = Truth(relative=True)
            for line in filter(str.strip, read_text(path, "the labels").splitlines()):
                kind, x, y, width, height = map(float, line.split())
                truth.boxes.append(Box(int(kind), (x - width / 2, y - height / 2, width, height)))
    return truths


def _read_classes(path: Path) -> dict[str, Truth]:
    lines = read_text(path, "the labels").splitlines()
    uses = {mark: sum(mark in line for line in lines) for mark in "\t;,"}
    delimiter = max(uses, key=uses.__getitem__) if any(uses.values()) else " "
    rows = list(enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1))
    rows = [(number, row) for number, row in rows if any(map(str.strip, row))]
    file, kind = 0, 1
    for position, (_, row) in enumerate(rows):  # titles may stand above the header
        header = [name.strip().lower() for name in row]
        found = _column(header, _CLASS_COLUMNS)
        if found is not None and not any(map(str.isdecimal, header)):  # not a class named "label"
            file, kind, rows = _column(header, _FILE_COLUMNS) or 0, found, rows[position + 1 :]
            break
    else:
        rows = rows if rows and _class_index(rows[0][1], kind) is not None else rows[1:]
    truths = {}
    for number, row in rows:
        if (index := _class_index(row, kind)) is None or file >= len(row):
            raise InputError(
                f"Line {number} of {path} is '{delimiter.join(row):.80}', with no class index in "
                f"column {kind + 1}. Give rows of a file and a whole number, under file,class."
            )
        truths[_stem(row[file])] = Truth(class_index=index)
    return truths


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    return next((header.index(name) for name in names if name in header), None)


def _class_index(row: list[str], column: int) -> int | None:
    whole = re.fullmatch(r"(\d+)(\.0*)?", "".join(row[column : column + 1]).strip())
    return int(whole[1]) if whole else None
