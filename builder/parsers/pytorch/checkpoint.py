"""A torch.save file as plain data. Nothing that its pickle names is imported or called."""

import io
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from builder.errors import InputError
from builder.parsers.pytorch.archive import PICKLE, Archive

MOST_MEBIBYTES = 4  # of the pickle, which holds no weights: YOLOv5n's has 0.08
MOST_NESTED_TUPLES = 256
_STORAGES = {
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": ml_dtypes.bfloat16,
    "torch.FloatStorage": np.float32,
    "torch.DoubleStorage": np.float64,
    "torch.LongStorage": np.int64,
}


class Inert:
    """Takes the place of any class or function, and only keeps the state that it is given."""

    origin = ""  # the dotted name that the pickle asked for
    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """For subclasses of dict, as `append` is for those of list."""

    def append(self, item: Any) -> None:
        pass


@dataclass(frozen=True)
class StoredTensor:
    storage: Callable[[], NDArray]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        storage = self.storage()
        if math.prod(map(int, self.shape)) > storage.size:
            raise ValueError("a tensor is larger than its storage")
        size = storage.itemsize
        strides = [int(stride) * size for stride in self.strides]
        # Unlike as_strided, this checks that the view lies inside the buffer.
        view: NDArray = np.ndarray(
            self.shape, storage.dtype, storage.view(np.uint8), int(self.offset) * size, strides
        )
        return np.array(view, dtype, order="C")


def _bounded(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Hashing a tuple recurses through it in C, where nothing limits the depth."""

    def load_tuple(unpickler: "_Unpickler") -> None:
        load(unpickler)
        made, counts = unpickler.stack[-1], unpickler.nested_tuples
        counts[id(made)] = 1 + sum(counts.get(id(item), 1) for item in made if type(item) is tuple)
        if counts[id(made)] > MOST_NESTED_TUPLES:
            raise ValueError(f"it nests more than {MOST_NESTED_TUPLES} tuples, the limit")

    return load_tuple


class _Unpickler(pickle._Unpickler):
    """The one written in Python, whose memory use does not follow the numbers in the file."""

    stack: list[Any]
    dispatch: ClassVar = pickle._Unpickler.dispatch | {
        code[0]: _bounded(pickle._Unpickler.dispatch[code[0]])
        for code in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)
    }
    del dispatch[pickle.BYTEARRAY8[0]]  # allocates before it reads

    def __init__(self, archive: Archive) -> None:
        super().__init__(io.BytesIO(archive.read_description(PICKLE, MOST_MEBIBYTES)))
        self.archive = archive
        self.nested_tuples: dict[int, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        if origin == "collections.OrderedDict":
            return OrderedDict
        if origin == "torch._utils._rebuild_tensor_v2":
            return lambda *fields: StoredTensor(*fields[:4])
        if origin == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        return type("Inert", (Inert,), {"origin": origin})

    def persistent_load(self, pid: Any) -> Callable[[], NDArray]:
        _, kind, key, *_ = pid
        return lambda: np.frombuffer(self.archive.read("data/" + key), _STORAGES[kind.origin])


def unpickle(archive: Archive) -> Any:
    """Its tensors can be read for as long as the archive is open."""
    try:
        return _Unpickler(archive).load()
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise archive.damaged(error) from error
