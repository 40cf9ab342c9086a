"""`infer`: print an engine's answers for images, or draw them."""

import argparse
import json
import os
from pathlib import Path

import cv2
import numpy as np

from builder.data.images import decode_image
from builder.data.samples import IMAGE_SUFFIXES, files_under
from builder.errors import InputError, listing
from builder.report.drawing import draw_detections
from builder.runtime import Classes, Detections, Predictor
from builder.runtime.results import Answer


def run(arguments: argparse.Namespace) -> int:
    files = [file for given in arguments.images for file in _images_at(Path(given))]
    targets = _drawing_paths(files, Path(arguments.draw)) if arguments.draw else None
    predictor = Predictor(arguments.directory, plugins=arguments.plugin)
    if targets and predictor.manifest.head is None:
        raise InputError("--draw draws boxes, and this engine has no head. Leave it out.")
    for file, answer in zip(files, predictor.stream(files), strict=True):
        print(json.dumps({"image": str(file)} | _plain(answer)))
        if targets and isinstance(answer, Detections):
            pixels = draw_detections(decode_image(file.read_bytes(), str(file)), answer)
            targets[file].parent.mkdir(parents=True, exist_ok=True)
            targets[file].write_bytes(cv2.imencode(".jpg", pixels)[1].tobytes())
    return 0


def _images_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    found = sorted(Path(f) for f in files_under(path) if f.lower().endswith(IMAGE_SUFFIXES))
    if not found:
        raise InputError(f"{path} is neither an image nor a folder of {listing(IMAGE_SUFFIXES)}.")
    return found


def _drawing_paths(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Under a longer name than the original's, so that no picture is ever overwritten."""
    root = os.path.commonpath([file.resolve().parent for file in files])
    return {file: folder / f"{file.resolve().relative_to(root)}.boxes.jpg" for file in files}


def _plain(answer: Answer) -> dict[str, object]:
    if isinstance(answer, Detections):
        rows = zip(answer.names, answer.scores.tolist(), answer.boxes.tolist(), strict=True)
        found = [
            {"class": n, "score": round(s, 4), "box": [round(x, 1) for x in b]} for n, s, b in rows
        ]
        return {"detections": found}
    if isinstance(answer, Classes):
        pairs = zip(answer.classes.tolist(), answer.scores.tolist(), strict=True)
        return {"classes": [{"class": kind, "score": round(score, 4)} for kind, score in pairs]}
    summaries = {
        name: {"shape": list(v.shape), "min": float(np.min(v)), "max": float(np.max(v))}
        for name, v in answer.items()
    }
    return {"outputs": summaries}
