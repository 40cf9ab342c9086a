"""Samples as the tensors that a model takes."""

import hashlib
import io
import threading
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from builder.data.images import Placement, decode_image, fit, to_input
from builder.data.samples import TENSOR_SUFFIXES, Sample, Samples
from builder.data.scenes import generate_scene
from builder.errors import InputError, listing
from builder.tensors import TensorSpec, permutation

Tensors = dict[str, NDArray]
Group = Sequence[Sample]

# NumPy parses a file's header with `ast`, which in Python 3.11 can fail if two threads are in it.
_READING_ARRAYS = threading.Lock()


@dataclass(frozen=True)
class Feed:
    tensors: Tensors
    placements: list[Placement] = field(default_factory=list)  # of the samples that were pictures


def batch_of(inputs: Sequence[TensorSpec]) -> int:
    return next((spec.opt[0] for spec in inputs if spec.batched), 1)


def groups(samples: Samples, inputs: Sequence[TensorSpec]) -> Iterator[Group]:
    """Batches of the inputs' size. The last is filled up from the start."""
    items, size = samples.items, batch_of(inputs)
    for start in range(0, len(items), size):
        yield [items[index % len(items)] for index in range(start, start + size)]


def load_feed(group: Group, inputs: Sequence[TensorSpec]) -> Feed:
    feeds = [_load_sample(sample, inputs) for sample in group]
    tensors = dict(feeds[0].tensors)
    for spec in inputs:
        if spec.batched:
            parts = [feed.tensors[spec.name] for feed in feeds]
            tensors[spec.name] = np.stack(parts) if len(parts) > 1 else parts[0][None]
    return Feed(tensors, [placement for feed in feeds for placement in feed.placements])


def generated_feed(inputs: Sequence[TensorSpec]) -> Tensors:
    return load_feed(next(groups(Samples.generate(1), inputs)), inputs).tensors


def to_engine_buffer(values: NDArray, model: TensorSpec, engine: TensorSpec) -> NDArray:
    """A batch as the model takes it, as an application would feed it to the engine."""
    if model.layout != engine.layout:
        values = values.transpose(permutation(model.layout, engine.layout))
    if (image := engine.image) and image.in_engine:
        values = np.clip(np.rint((values * image.std + image.mean) * image.divide), 0, 255)
    return np.ascontiguousarray(values, "float32" if engine.scale else engine.dtype)


def _load_sample(sample: Sample, inputs: Sequence[TensorSpec]) -> Feed:
    if sample.path is None:
        return Feed({spec.name: _generate(sample, spec) for spec in inputs})
    content = Path(sample.path).read_bytes()
    if hashlib.sha256(content).hexdigest() != sample.digest:
        raise InputError(f"{sample.path} changed during the build. Run the build again.")
    if sample.path.lower().endswith(TENSOR_SUFFIXES):
        with _READING_ARRAYS:
            arrays = _read_arrays(content, sample.path, inputs)
        return Feed({spec.name: _conform(arrays[spec.name], spec, sample.path) for spec in inputs})
    spec = inputs[0]
    if len(inputs) > 1 or not spec.layout:
        raise InputError(
            f"{sample.path} is an image, but the model takes {listing(inputs)}. "
            "Give .npz files that hold an array for each input, by name."
        )
    if spec.image is None:
        raise InputError(
            f"{sample.path} is an image, but the recipe does not say how the model takes one. "
            "Add, with the model's own values: inputs: [{image: {resize: stretch, color: rgb, "
            "divide: 255, mean: 0, std: 1}}]"
        )
    fitted, placement = fit(decode_image(content, sample.path), spec.image, spec.image_size)
    return Feed({spec.name: _per_input(to_input(fitted, spec), spec)}, [placement])


def _per_input(picture: NDArray, spec: TensorSpec) -> NDArray:
    return picture if spec.batched else np.repeat(picture[None], spec.opt[0], axis=0)


def _generate(sample: Sample, spec: TensorSpec) -> NDArray:
    if spec.image:
        scene = generate_scene(sample.seed, *spec.image_size)
        return _per_input(to_input(fit(scene.pixels, spec.image, spec.image_size)[0], spec), spec)
    random = np.random.default_rng([sample.seed, *spec.name.encode()])
    shape = spec.opt[spec.batched :]
    if np.dtype(spec.dtype).kind == "f":
        return np.asarray(
            random.random(shape) * dict(sample.amplitudes).get(spec.name, 1), spec.dtype
        )
    # 0 and 1 are valid as an index, a token, a type and a mask alike.
    return np.asarray(random.random(shape) < 0.8, spec.dtype)


def _read_arrays(content: bytes, path: str, inputs: Sequence[TensorSpec]) -> Tensors:
    try:
        stored = np.load(io.BytesIO(content), allow_pickle=False)
        names = ["the only array"] if isinstance(stored, np.ndarray) else list(stored)
        if len(names) == len(inputs) == 1:
            return {inputs[0].name: stored if isinstance(stored, np.ndarray) else stored[names[0]]}
        if missing := [spec.name for spec in inputs if spec.name not in names]:
            raise InputError(
                f"{path} has no array named {listing(missing)}; it has {listing(names)}. "
                "Save each sample with numpy.savez, an array for each input."
            )
        return {spec.name: stored[spec.name] for spec in inputs}
    except (ValueError, EOFError, OSError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a NumPy file of plain numbers. Save it again.") from error


def _conform(given: NDArray, spec: TensorSpec, path: str) -> NDArray:
    low, high = spec.min[spec.batched :], spec.max[spec.batched :]

    def fits(values: NDArray) -> bool:
        sizes = zip(low, values.shape, high, strict=False)
        return values.ndim == len(low) and all(a <= size <= b for a, size, b in sizes)

    values = given[0] if given.ndim == len(low) + 1 and len(given) == 1 else given
    if spec.layout and values.ndim == 3 and not fits(values):  # the application's layout
        values = values.transpose((2, 0, 1) if spec.layout == "nchw" else (1, 2, 0))
    if not fits(values):
        raise InputError(
            f"{path} has shape {list(given.shape)}, but the input is {spec}. "
            "A tensor file holds one sample, with or without a leading 1."
        )
    if spec.image and spec.dtype == "float32" and values.dtype == np.uint8:
        return to_input(values.transpose(1, 2, 0) if spec.layout == "nchw" else values, spec)
    castable = np.can_cast(values.dtype, spec.dtype, "same_kind") or values.dtype.kind in "iub"
    if not castable or not np.isfinite(values).all():
        raise InputError(f"{path} must hold finite numbers that fit input {spec}.")
    return values.astype(spec.dtype)
