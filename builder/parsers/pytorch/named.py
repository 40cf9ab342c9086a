"""timm's and torchvision's classifiers by name.

A download is one safetensors file: the weights, with the pre-processing in its header.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_graphsurgeon as gs

from builder.completion import Description
from builder.errors import InputError, choices
from builder.parsers.picture_input import requested_sides
from builder.parsers.pytorch.conversion import explained, require_extra, to_graph
from builder.progress import log
from builder.recipe.schema import Image
from builder.recipe.shapes import InputRequest
from builder.records import from_plain, to_json
from builder.sources import ModelSource
from builder.tensors import bounds

_CARD = "builder"


@dataclass(frozen=True)
class _Card:
    name: str  # with the tag of its weights, because a library's default may change
    shape: tuple[int, ...]  # channels, height, width
    image: Image


def download_weights(name: str, target: Path) -> None:
    library, model = _split(name)
    require_extra(f"model.name={name}", "torch", library, "safetensors")
    log.info("downloading %s", name)
    remedy = "Check the network, or export the model elsewhere and set model.path."
    with explained(f"Cannot download {name}", remedy):
        from safetensors.torch import save_file

        weights, card = _from_timm(model) if library == "timm" else _from_torchvision(model)
    unshared = {key: tensor.detach().contiguous().clone() for key, tensor in weights.items()}
    save_file(unshared, target, {_CARD: to_json(card)})
    target.chmod(target.parent.stat().st_mode & 0o666)  # others may share the cache


def describe(source: ModelSource) -> Description:
    return Description(image=_read_card(source).image)


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    card = _read_card(source)
    library, name = _split(card.name)
    require_extra(f"model.name={source.name}", "torch", library, "safetensors", "onnxscript")
    with explained(f"Cannot load {card.name}", f"Upgrade {library}."):
        import torch
        from safetensors.torch import load_file

        restore = _timm_model if library == "timm" else _torchvision_model
        model = restore(name, load_file(source.files[0].path)).eval()
    sides = [bounds(side) for side in requested_sides(inputs, card.shape[0]) or card.shape[1:]]
    # With a batch of 1, the exporter would take the batch for a constant.
    example = torch.zeros(2, card.shape[0], *(best for _, best, _ in sides))
    varying = [0, *(axis for axis, (low, _, high) in enumerate(sides, 2) if low != high)]
    return to_graph(
        card.name,
        model,
        outputs,
        args=(example,),
        dynamic_shapes=(dict.fromkeys(varying, torch.export.Dim.AUTO),),
        input_names=["images"],
        output_names=["logits"],
    )


def _split(name: str) -> tuple[str, str]:
    # timm would read a prefix such as hf-hub: as another source.
    if not (match := re.fullmatch(r"(timm|torchvision)/([\w.-]+)", name)):
        raise InputError(
            f"model.name is '{name}', but must be timm/NAME or torchvision/NAME. For any other "
            "model, save it with torch.export.save or as ONNX, and set model.path."
        )
    return match[1], match[2]


def _read_card(source: ModelSource) -> _Card:
    """Straight from the header, which spares importing PyTorch."""
    with source.files[0].path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return from_plain(_Card, json.loads(header["__metadata__"][_CARD]))


def _require_known(name: str, known: list[str], library: str) -> None:
    if name not in known:
        raise InputError(f"{library} has no trained classifier '{name}'. {choices(name, known)}")


def _image(resize: Any, interpolation: str, fraction: float, mean: Any, std: Any) -> Image:
    return Image(
        resize=resize,
        interpolation="cubic" if interpolation == "bicubic" else "linear",
        crop_fraction=min(float(fraction), 1.0),
        color="gray" if len(mean) == 1 else "rgb",
        mean=tuple(map(float, mean)),
        std=tuple(map(float, std)),
    )


def _from_timm(name: str) -> tuple[dict[str, Any], _Card]:
    import timm

    _require_known(name, timm.list_models(pretrained=True, include_tags="." in name), "timm")
    model: Any = timm.create_model(name, pretrained=True)
    config = model.pretrained_cfg
    data = timm.data.resolve_model_data_config(model)
    resize = "stretch" if data["crop_mode"] == "squash" else "crop"
    image = _image(resize, data["interpolation"], data["crop_pct"], data["mean"], data["std"])
    tagged = ".".join(filter(None, (config["architecture"], config.get("tag"))))
    return model.state_dict(), _Card(f"timm/{tagged}", tuple(data["input_size"]), image)


def _timm_model(name: str, weights: dict[str, Any]) -> Any:
    import timm

    model = timm.create_model(name, pretrained=False, exportable=True)
    model.load_state_dict(weights)
    return model


def _torchvision_weights(name: str) -> tuple[str, Any]:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    _require_known(architecture, models.list_models(models), "torchvision")
    trained = models.get_model_weights(architecture).__members__
    tag = tag.upper() or "DEFAULT"
    _require_known(f"{architecture}.{tag}", [f"{architecture}.{t}" for t in trained], "torchvision")
    return architecture, trained[tag]


def _from_torchvision(name: str) -> tuple[dict[str, Any], _Card]:
    architecture, trained = _torchvision_weights(name)
    weights = trained.get_state_dict(progress=False, check_hash=True, weights_only=True)
    steps = trained.transforms()
    side = steps.crop_size[0]
    fraction = side / steps.resize_size[0]
    image = _image("crop", steps.interpolation.value, fraction, steps.mean, steps.std)
    return weights, _Card(f"torchvision/{architecture}.{trained.name}", (3, side, side), image)


def _torchvision_model(name: str, weights: dict[str, Any]) -> Any:
    from torchvision import models

    architecture, trained = _torchvision_weights(name)
    # Builders adapt the network to the weights that they are asked for, and then download those.
    with mock.patch.object(trained, "get_state_dict", return_value=weights):
        return models.get_model(architecture, weights=trained)
