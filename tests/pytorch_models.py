"""PyTorch models for the tests: a detector that pickles as YOLOv5's do, and harmless payloads."""

import os
import sys
import zipfile
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch import nn

MARKER = Path("marker")
STRIDES = (4, 8)
ANCHORS = [[[4, 6], [8, 10]], [[12, 14], [20, 24]]]


class Payload:
    """Makes the marker if it is ever unpickled for real."""

    def __reduce__(self):
        return os.mkdir, (str(MARKER),)


def part(kind, run=None, home="models.common", **members):
    """A module of a class that goes by the name `home`.`kind`."""
    key = home, kind
    if key not in _CLASSES:
        _CLASSES[key] = type(kind, (nn.Module,), {"__module__": home, "forward": run})
    module = _CLASSES[key]()
    for name, member in members.items():
        setattr(module, name, member)
    return module


_CLASSES = {}


def block(inputs, outputs, size=1, stride=1, act=None, kind="Conv", groups=1):
    norm = nn.BatchNorm2d(outputs, eps=1e-3)
    for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        nn.init.uniform_(values, 0.3, 1.0)
    conv = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, groups=groups, bias=False)
    return part(kind, _in_turn, conv=conv, bn=norm, act=act or nn.SiLU())


def _in_turn(self, x):
    return nn.Sequential(*self.children())(x)


def _c3(width, add):
    def bottleneck(self, x):
        return _in_turn(self, x) + x * self.add

    def run(self, x):
        return self.cv3(torch.hstack([self.m(self.cv1(x)), self.cv2(x)]))

    inner = [part("Bottleneck", bottleneck, cv1=block(8, 8), cv2=block(8, 8, 3), add=add)]
    halves = {"cv1": block(width, 8), "cv2": block(width, 8)}
    return part("C3", run, **halves, cv3=block(16, 16), m=nn.Sequential(*inner))


def _pyramid(kind, pools):
    def run(self, x):
        x = self.cv1(x)
        pooled = [nn.functional.max_pool2d(x, size, 1, size // 2) for size in (1, 3, 5, 7)]
        return self.cv2(torch.hstack(pooled))

    return part(kind, run, cv1=block(16, 8), cv2=block(32, 16), m=pools)


def _focus(self, x):
    phases = nn.functional.pixel_unshuffle(x, 2).unflatten(1, (3, 2, 2))  # colour, row, column
    return self.conv(phases.permute(0, 3, 2, 1, 4, 5).flatten(1, 3))


def _through_layers(self, x):
    seen = []
    for layer in self.model:
        x = layer(x if layer.f == -1 else [seen[index] for index in layer.f])
        seen.append(x)
    return x


def detector(names, kind="DetectionModel"):
    torch.manual_seed(0)
    fused = part("Conv", _in_turn, conv=nn.Conv2d(16, 16, 1), act=nn.Identity())
    detect = part(
        "Detect",
        lambda self, xs: [level(x) for level, x in zip(self.m, xs, strict=True)],
        "models.yolo",
        m=nn.ModuleList(nn.Conv2d(16, 14, 1) for _ in STRIDES),
        nc=2,
        stride=torch.tensor(STRIDES).float(),
        f=[10, 7],
    )
    detect.register_buffer("anchors", torch.tensor(ANCHORS) / detect.stride.view(-1, 1, 1))
    layers = [
        part("Focus", _focus, conv=block(12, 8, 3, act=nn.Hardswish())),
        block(8, 16, 6, 2, nn.LeakyReLU(0.1)),
        _c3(16, add=True),
        block(16, 16, 3, 2, nn.ReLU(), "DWConv", groups=16),
        _pyramid("SPPF", nn.MaxPool2d(3, 1, 1)),
        _pyramid("SPP", nn.ModuleList(nn.MaxPool2d(size, 1, size // 2) for size in (3, 5, 7))),
        block(16, 16, act=nn.Mish()),
        fused,
        nn.Upsample(scale_factor=2),
        part("Concat", lambda self, xs: torch.hstack(xs), d=1, f=[-1, 2]),
        _c3(32, add=False),
        detect,
    ]
    for layer in layers:
        layer.f = getattr(layer, "f", -1)
    model = part(kind, _through_layers, "models.yolo", model=nn.Sequential(*layers), names=names)
    return model.to(memory_format=torch.channels_last).half().eval()


def save_checkpoint(path, **contents):
    """The classes can be imported only while the file is written."""
    homes = {"models": ModuleType("models")}
    for (home, kind), made in _CLASSES.items():
        setattr(homes.setdefault(home, ModuleType(home)), kind, made)
    with mock.patch.dict(sys.modules, homes):
        torch.save(contents, path)


def edit_archive(path, name, edit):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    entry = f"{next(iter(entries)).partition('/')[0]}/{name}"
    entries[entry] = edit(entries.get(entry))
    with zipfile.ZipFile(path, "w") as archive:
        for entry, content in entries.items():
            archive.writestr(entry, content)


class TextModel(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.kinds = nn.Embedding(50, 32), nn.Embedding(2, 32)
        self.norm, self.mix, self.score = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 3)
        self.gain = torch.full((3,), 2.0)

    def forward(self, input_ids, token_type_ids, attention_mask, pooling):
        x = self.norm(self.words(input_ids) + self.kinds(token_type_ids))
        seen = attention_mask.bool()[:, None, None]
        x = nn.functional.scaled_dot_product_attention(*self.mix(x)[:, None].chunk(3, 3), seen)
        pooled = x[:, 0, 0] if pooling == "first" else x[:, 0].mean(1)
        return {"logits": self.score(pooled) * self.gain, "pooled": pooled}
