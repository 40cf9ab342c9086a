"""What each section of a cfg means."""

from collections.abc import Callable
from typing import cast, get_args

from builder.errors import InputError, choices, listing
from builder.parsers.darknet_cfg import Section
from builder.parsers.darknet_graph import Activation, BatchNorm, DarknetGraph, Feature, Window
from builder.parsers.darknet_weights import WeightReader
from builder.recipe.schema import Head, Level

# These change what a layer computes, or how its weights are stored. Other keys only steer training.
_UNSUPPORTED_KEYS = frozenset(
    "antialiasing binary cbn coordconv dontload dontloadscales flipped maxpool_depth rotate "
    "scale_wh share_index stretch stretch_sway sway weights_type xnor".split()
)


class Network:
    def __init__(self, sections: list[Section], weights: WeightReader) -> None:
        net, *layers = sections
        self.size = net.integer("height"), net.integer("width")
        self.letterbox = net.flag("letter_box")
        self.graph = DarknetGraph((1, net.integer("channels", 3), *self.size))
        self._weights = weights
        self._features: list[Feature] = []
        self._levels: list[Level] = []
        self._classes: int | None = None
        meanings: dict[str, Callable[[Section, Feature], Feature]] = {
            "avgpool": lambda _, x: self.graph.average(x),
            "convolutional": self._convolution,
            "dropout": lambda _, x: self.graph.route(x),
            "maxpool": self._maxpool,
            "route": self._route,
            "sam": self._product,
            "scale_channels": self._product,
            "shortcut": self._shortcut,
            "upsample": self._upsample,
            "yolo": self._yolo,
        }
        _refuse_unsupported(layers, list(meanings))
        x = self.graph.input
        for layer in layers:
            x = meanings[layer.kind](layer, x)
            self._features.append(x)
        if not self._levels:
            self.graph.output(x)

    @property
    def head(self) -> Head | None:
        return Head("yolov4", self._classes, tuple(self._levels)) if self._levels else None

    @property
    def stride(self) -> int:
        return max((level.stride for level in self._levels), default=1)

    def _earlier(self, layer: Section, key: str) -> list[Feature]:
        count, indices = len(self._features), layer.integers(key)
        for index in indices:
            if not -count <= index < count:
                raise layer.error(f"has {key}={index}, but only {count} layers come before it.")
        return [self._features[index] for index in indices]

    def _convolution(self, layer: Section, x: Feature) -> Feature:
        filters, size, groups = (layer.integer(key, 1) for key in ("filters", "size", "groups"))
        if filters % groups or x.channels % groups:
            raise layer.error(
                f"has groups={groups}, which must divide its {x.channels} input channels and its "
                f"{filters} filters."
            )
        padding = size // 2 if layer.flag("pad") else layer.integer("padding", 0, least=0)
        dilation = layer.integer("dilation", 1) if size > 1 else 1
        take = self._weights.take
        bias, norm = take(filters), None
        if layer.flag("batch_normalize"):
            norm = BatchNorm(take(filters), take(filters), take(filters))
        kernel = take(filters, x.channels // groups, size, size)
        window = Window(_stride(layer), 2 * padding * dilation, dilation)
        return self.graph.convolution(x, kernel, bias, norm, window, _activation(layer, "logistic"))

    def _maxpool(self, layer: Section, x: Feature) -> Feature:
        stride = _stride(layer)
        size = layer.integer("size", stride)
        padding = layer.integer("padding", size - 1, least=0)
        return self.graph.maxpool(x, size, Window(stride, padding))

    def _route(self, layer: Section, _: Feature) -> Feature:
        sources = self._earlier(layer, "layers")
        _require_same(layer, "strides", [source.stride for source in sources])
        groups, group = layer.integer("groups", 1), layer.integer("group_id", 0, least=0)
        if group >= groups or any(source.channels % groups for source in sources):
            channels = listing(source.channels for source in sources)
            raise layer.error(f"cannot take group {group} of {groups} from {channels} channels.")
        return self.graph.route(*sources, groups=groups, group=group)

    def _operands(self, layer: Section, x: Feature) -> list[Feature]:
        operands = [x, *self._earlier(layer, "from")]
        _require_same(layer, "channel counts", [operand.channels for operand in operands])
        if layer.kind != "scale_channels":
            _require_same(layer, "strides", [operand.stride for operand in operands])
        return operands

    def _shortcut(self, layer: Section, x: Feature) -> Feature:
        return self.graph.shortcut(*self._operands(layer, x), activation=_activation(layer))

    def _product(self, layer: Section, x: Feature) -> Feature:
        gate, source = self._operands(layer, x)[:2]
        return self.graph.product(layer.kind, gate, source, _activation(layer))

    def _upsample(self, layer: Section, x: Feature) -> Feature:
        if layer.numbers("scale", [1]) != [1]:
            raise layer.error("has a scale, which is not supported. Convert the model to ONNX.")
        return self.graph.upsample(x, layer.integer("stride", 2))

    def _yolo(self, layer: Section, x: Feature) -> Feature:
        sizes, classes = layer.numbers("anchors"), layer.integer("classes", 20)
        pairs = list(zip(sizes[::2], sizes[1::2], strict=False))
        mask = layer.integers("mask", list(range(layer.integer("num", 1))))
        if len(sizes) % 2 or not all(0 <= index < len(pairs) for index in mask):
            raise layer.error(
                f"picks the anchors {listing(mask)} from {len(sizes) / 2:g} pairs. Correct mask "
                "or anchors."
            )
        if x.channels != (needed := len(mask) * (5 + classes)):
            raise layer.error(
                f"has {classes} classes and {len(mask)} anchors, so the layer before it needs "
                f"filters={needed}, but has {x.channels}."
            )
        if self._classes not in (None, classes):
            raise layer.error(f"has {classes} classes, but an earlier one has {self._classes}.")
        if x.stride % 1 or x.stride in [level.stride for level in self._levels]:
            raise layer.error(f"has stride {x.stride:g}, but each needs a whole one of its own.")
        new_coords, scale = layer.flag("new_coords"), layer.numbers("scale_x_y", [1.0])[0]
        self._classes = classes
        self._levels.append(Level(int(x.stride), tuple(pairs[i] for i in mask), scale, new_coords))
        # The first Scaled-YOLOv4 files left the logistic function to this section.
        squashed = not new_coords or x.activation == "logistic"
        return self.graph.yolo(x, "linear" if squashed else "logistic")


def _refuse_unsupported(layers: list[Section], kinds: list[str]) -> None:
    found: dict[str, int] = {}
    for layer in layers:
        if layer.kind not in kinds:
            found.setdefault(f"[{layer.kind:.40}]", layer.line)
        for key in sorted(_UNSUPPORTED_KEYS & layer.values.keys()):
            if layer.values[key] not in ("0", "none") or key == "share_index":
                found.setdefault(f"{key} in [{layer.kind:.40}]", layer.line)
    if found:
        uses = listing(f"{what} (line {line})" for what, line in found.items())
        raise InputError(
            f"{layers[0].path} uses what is not supported: {uses}. Supported sections: "
            f"{listing(kinds)}. Convert the model to ONNX."
        )


def _require_same(layer: Section, what: str, values: list[float]) -> None:
    if len(set(values)) > 1:
        found = listing(f"{value:g}" for value in values)
        raise layer.error(f"joins layers of different {what}: {found}. Check the layers it names.")


def _stride(layer: Section) -> int:
    stride = layer.integer("stride", 1)
    strides = {layer.integer(key, stride) for key in ("stride_x", "stride_y")}
    if len(strides) > 1:
        raise layer.error("has stride_x and stride_y that differ, which is not supported.")
    return strides.pop()


def _activation(layer: Section, default: Activation = "linear") -> Activation:
    name = layer.values.get("activation", default)
    if name not in get_args(Activation):
        raise layer.error(f"has activation={name:.40}. {choices(name, get_args(Activation))}")
    return cast(Activation, name)
