"""Writing UFF files: small ones node by node, large ones for benchmarks, and filled-in dumps."""

import math
import re
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from builder.parsers.uff.schema import DATA_TYPES, MetaGraph
from tests.support import noise

SPATIAL = [2, 2**31 - 1]
ORDERS = {
    "N+C": [0, *SPATIAL, 1],
    "NC+": [0, 1, *SPATIAL],
    "+CK": [*SPATIAL, 1, 0],
    "+KC": [*SPATIAL, 0, 1],
    "NC": [0, 1],
    "KC": [0, 1],
    "CK": [1, 0],
}


class Uff:
    """`uff("Activation", x, func="relu")` adds a node and returns its id. Arrays become Consts."""

    def __init__(self):
        self.model = MetaGraph(version=1, descriptor_core_version=1)
        self.nodes = self.model.graphs.add(id="main").nodes

    def __call__(self, operation, *inputs, id=None, orders=None, **fields):
        inputs = [x if isinstance(x, str) else self.const(x) for x in inputs]
        name = id or f"{operation.strip('_').lower()}{len(self.nodes)}"
        node = self.nodes.add(id=name, operation=operation, inputs=inputs)
        for key, value in fields.items():
            _set(node.fields[key], value)
        if orders:
            node.fields["inputs_orders"].ref = key = f"orders_{orders}"
            entries = self.model.referenced_data[key].dim_orders_list.val
            for order in () if entries else orders.split():
                entries.add().orders[-1].val.extend(ORDERS[order])
        return name

    def input(self, *shape, id="x", dtype="float32"):
        return self("Input", id=id, shape=list(shape), dtype=np.dtype(dtype))

    def const(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
        name = self("Const", shape=list(values.shape), dtype=values.dtype)
        self.nodes[-1].fields["values"].ref = f"weights_{name}"
        self.model.referenced_data[f"weights_{name}"].blob = values.tobytes()
        return name

    def conv(self, x, kernel, **fields):
        fields = {"implicit_padding": "same", "orders": "N+C +CK"} | fields
        return self("Conv", x, kernel, **fields)

    def block(self, x, size, channels, filters, **fields):
        """A convolution, its bias and a ReLU."""
        seed, scale = len(self.nodes), (2 / (size * size * channels)) ** 0.5
        x = self.conv(x, noise(size, size, channels, filters, seed=seed, scale=scale), **fields)
        x = self("Binary", x, noise(filters, seed=seed, scale=0.1), func="add")
        return self("Activation", x, func="relu")

    def save(self, *outputs, path="model.uff"):
        for index, name in enumerate(outputs):
            self("MarkOutput", name, id=f"MarkOutput_{index}")
        Path(path).write_bytes(self.model.SerializeToString(deterministic=True))
        return Path(path)


def _set(data, value):
    if isinstance(value, np.dtype):
        data.dtype = DATA_TYPES.get(f"DT_{value.name.upper()}", 7)
    elif isinstance(value, list):
        member = data.d_list if any(isinstance(n, float) for n in value) else data.i_list
        member.SetInParent()
        member.val.extend(value)
    else:
        setattr(data, {bool: "b", int: "i", float: "d", str: "s"}[type(value)], value)


def write_large_uff(path, megabytes=100):
    """A plain stack of convolutions. Its input is `x`, [1, 3, 224, 224]."""
    uff = Uff()
    x = uff.block(uff.input(-1, 224, 224, 3), 7, 3, 256, strides=[4, 4])
    for index in range(round(megabytes * 1e6 / (3 * 3 * 256 * 256 * 4))):
        x = uff.block(x, 3, 256, 256, strides=[2, 2] if index in (2, 8) else [1, 1])
    return uff.save(x, path=path)


def with_seeded_weights(dump, path="model.uff"):
    """A text dump as a binary file, with weights that keep the activations' scale."""
    model = text_format.Parse(dump.read_text(), MetaGraph())
    for seed, node in enumerate(model.graphs[0].nodes):
        if node.operation != "Const":
            continue
        data = model.referenced_data[node.fields["values"].ref]
        if re.fullmatch(rb"\(\.\.\.\d+ bytes skipped\.\.\.\)", data.blob):
            shape = list(node.fields["shape"].i_list.val)
            values = noise(*shape, seed=seed, scale=0.1)
            if len(shape) == 4 and shape[0] * shape[1] * shape[3] > 1:
                taps = math.prod(shape[:2] if shape[3] == 1 else shape[:3])
                values *= 10 / taps**0.5
            elif re.search("gamma|variance|scale|mul", node.id.rpartition("/")[2]):
                values = 1 + np.abs(values)
            data.blob = values.tobytes()
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)
