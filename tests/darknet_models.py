"""Darknet files with seeded weights, and what Darknet's rules say that they compute."""

import struct
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "relu": lambda x: np.maximum(x, 0),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
}


def conv(filters, size=1, activation="leaky", **keys):
    usual = {"batch_normalize": 1, "filters": filters, "size": size, "stride": 1, "pad": 1}
    return "convolutional", usual | {"activation": activation} | keys


def yolo(mask, activation="linear", **keys):
    anchors = "4,6, 8,10, 12,14, 20,24"
    section = {"mask": mask, "anchors": anchors, "classes": 2, "num": 4} | keys
    return [conv(14, 1, activation, batch_normalize=0), ("yolo", section)]


def write_darknet(path, layers, size=32, version=(0, 2, 5), **net):
    """Writes `path` and the cfg beside it. Returns a picture, and the outputs for it."""
    sections = [("net", {"width": size, "height": size, "channels": 3} | net), *layers]
    lines = [[f"[{kind}]", *(f"{k}={v}" for k, v in keys.items()), ""] for kind, keys in sections]
    Path(path).with_suffix(".cfg").write_text("\n".join(line for part in lines for line in part))
    random = np.random.default_rng(0)
    picture = random.random((sections[0][1]["channels"], 32, 32), np.float32)
    with Path(path).open("wb") as file:
        file.write(struct.pack("<3iq" if version >= (0, 2) else "<4i", *version, 1000))

        def draw(shape, low, high):
            values = random.random(shape, np.float32) * np.float32(high - low) + np.float32(low)
            file.write(values.tobytes())
            return values

        x, results, heads = picture, [], []
        for kind, keys in layers:
            x = _layer(kind, keys, x, results, draw)
            results.append(x := ACTIVATIONS[keys.get("activation", "linear")](x))
            heads += [x[None]] if kind == "yolo" else []
    return picture[None], heads or [x[None]]


def write_large_darknet(path):
    """A residual detector with 100 MB of weights, for 416x416 pictures. Returns `path`."""
    layers = [conv(32, 3, "mish")]
    for width, blocks in (64, 1), (128, 2), (256, 6), (512, 6), (1024, 2):
        block = [conv(width // 2, 1, "mish"), conv(width, 3, "mish"), ("shortcut", {"from": -3})]
        layers += [conv(width, 3, "mish", stride=2), *block * blocks]
    write_darknet(path, [*layers, *yolo("2,3")], size=416)
    return Path(path)


def _layer(kind, keys, x, results, draw):
    named = [results[int(n)] for n in str(keys.get("layers", keys.get("from", ""))).split(",") if n]
    if kind == "convolutional":
        return _convolve(keys, x, draw)
    if kind == "maxpool":
        size = keys["size"]
        margins = (size - 1) // 2, size // 2
        padded = np.pad(x, [(0, 0), margins, margins], constant_values=-np.inf)
        return _windows(padded, size, keys["stride"]).max((3, 4))
    if kind == "route":
        groups, group = keys.get("groups", 1), keys.get("group_id", 0)
        return np.concatenate([np.split(part, groups)[group] for part in named])
    if kind == "upsample":
        return x.repeat(keys["stride"], 1).repeat(keys["stride"], 2)
    if kind == "avgpool":
        return x.mean((1, 2), keepdims=True)
    return x * named[0] if kind in ("sam", "scale_channels") else x + sum(named)


def _windows(x, size, stride):
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def _convolve(keys, x, draw):
    filters, size = keys["filters"], keys["size"]
    groups, dilation = keys.get("groups", 1), keys.get("dilation", 1)
    bias, scale, mean, variance = draw((filters, 1, 1), -0.2, 0.2), 1, 0, 1 - 1e-5
    if keys["batch_normalize"]:
        spans = (0.8, 1.2), (-0.2, 0.2), (0.5, 1.5)
        scale, mean, variance = (draw((filters, 1, 1), *span) for span in spans)
    reach = (3 * groups / (len(x) * size * size)) ** 0.5
    kernel = draw((filters, len(x) // groups, size, size), -reach, reach)
    margin = dilation * (size // 2 if keys["pad"] else keys.get("padding", 0))
    padded = np.pad(x, [(0, 0), (margin, margin), (margin, margin)])
    windows = _windows(padded, dilation * (size - 1) + 1, keys["stride"])
    pairs = zip(np.split(kernel, groups), np.split(windows, groups), strict=True)
    sums = [
        np.tensordot(k, w[..., ::dilation, ::dilation], ([1, 2, 3], [0, 3, 4])) for k, w in pairs
    ]
    return (np.concatenate(sums) - mean) / np.sqrt(variance + 1e-5) * scale + bias
