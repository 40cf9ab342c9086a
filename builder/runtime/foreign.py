"""Arrays that are already on the GPU: PyTorch's, PyCUDA's, CuPy's, or any with CUDA's interface."""

import math
import sys
from ctypes import c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from builder.backend.cuda import call
from builder.data.images import Placement, place
from builder.errors import InputError
from builder.runtime.device import Stream
from builder.tensors import Shape, TensorSpec

_MODES = {"linear": "bilinear", "cubic": "bicubic", "area": "area"}
_GREY_WEIGHTS = (0.114, 0.587, 0.299)  # of blue, green and red, as in OpenCV


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: Shape
    dtype: np.dtype
    owner: Any  # keeps the memory alive

    def download(self, stream: Stream) -> NDArray:
        values = np.empty(self.shape, self.dtype)
        stream.copy(values.ctypes.data, self.address, values.nbytes)
        stream.synchronize()
        return values


def is_on_gpu(value: Any) -> bool:
    return value.is_cuda if is_torch(value) else hasattr(value, "__cuda_array_interface__")


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def device_array(value: Any) -> DeviceArray:
    """Waits until whatever is writing it has finished. Needs a CUDA context current."""
    stream = None
    if is_torch(value):
        value = value.detach().contiguous()
        stream = sys.modules["torch"].cuda.current_stream(value.device).cuda_stream
    interface = value.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    steps = zip(range(1, len(shape) + 1), shape, interface.get("strides") or (), strict=False)
    if any(
        size > 1 and step != math.prod(shape[axis:]) * dtype.itemsize for axis, size, step in steps
    ):
        raise InputError("A CUDA array must be contiguous. Copy it first.")
    call("cuStreamSynchronize", c_void_p(stream or interface.get("stream")))
    return DeviceArray(int(interface["data"][0]), shape, dtype, value)


def fit_with_torch(picture: Any, spec: TensorSpec, bgr: bool) -> tuple[Any, Placement]:
    """What `fit` and `to_input` do, without leaving the GPU."""
    torch, image = sys.modules["torch"], spec.image
    assert image is not None
    height, width = spec.image_size
    placement = place(image, (picture.shape[1], picture.shape[0]), (width, height))
    planes = picture.permute(2, 0, 1)[None].float()
    planes = torch.nn.functional.interpolate(
        planes, placement.resized[::-1], mode=_MODES[image.interpolation]
    )
    (left, top), (across, down) = placement.offset, placement.resized
    margins = left, width - left - across, top, height - top - down  # negative for a crop
    planes = torch.nn.functional.pad(planes, margins, value=image.pad)[0]
    if image.color == "gray":
        weights = planes.new_tensor(_GREY_WEIGHTS if bgr else _GREY_WEIGHTS[::-1])
        planes = (planes * weights[:, None, None]).sum(0, keepdim=True)
    elif bgr != (image.color == "bgr"):
        planes = planes.flip(0)
    pixels = planes.round_().clamp_(0, 255).permute(1, 2, 0)
    if spec.dtype.startswith("float"):
        pixels = (pixels / image.divide - pixels.new_tensor(image.mean)) / pixels.new_tensor(
            image.std
        )
    arranged = pixels.permute(2, 0, 1) if spec.layout == "nchw" else pixels
    return arranged.to(getattr(torch, spec.dtype)), placement
