"""Every key of a recipe, with its type and default. docs/recipes.md explains them."""

from dataclasses import dataclass, field
from typing import Literal

from builder.recipe.priors import Priors

FORMAT_VERSION = 1

Dimension = int | tuple[int, ...]  # a size, or [min, opt, max]
Layout = Literal["nchw", "nhwc"]
Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8", "auto"]
Method = Literal["mse", "entropy", "percentile", "minmax"]
MemoryFormat = Literal["linear", "chw2", "chw4", "chw16", "chw32", "hwc", "hwc8", "hwc16"]
TacticSource = Literal["cublas", "cublas_lt", "cudnn", "edge_mask_convolutions", "jit_convolutions"]
QUANTIZED: tuple[Precision, ...] = ("int8", "fp8")


@dataclass(frozen=True)
class Model:
    path: str | None = None
    url: str | None = None
    sha256: str | None = None
    config: str | None = None
    name: str | None = None
    architecture: Literal["yolov4", "yolov5n6", "yolov5m"] | None = None


@dataclass(frozen=True)
class Image:
    resize: Literal["stretch", "letterbox", "crop"] = "stretch"
    interpolation: Literal["linear", "cubic", "area"] = "linear"
    pad: int = 114
    crop_fraction: float = 0.875
    color: Literal["rgb", "bgr", "gray"] = "rgb"
    divide: float = 255.0
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0
    in_engine: bool = False


@dataclass(frozen=True)
class Input:
    name: str | None = None
    shape: tuple[Dimension, ...] | None = None
    layout: Layout | None = None
    image: Image | None = None


@dataclass(frozen=True)
class Level:
    stride: int
    anchors: tuple[float | tuple[float, ...], ...] = ()  # [width, height] pairs, or a flat list
    scale_xy: float | None = None
    new_coords: bool | None = None

    def anchor_sizes(self) -> list[float]:
        return [n for item in self.anchors for n in (item if isinstance(item, tuple) else (item,))]

    def anchor_count(self) -> int:
        return len(self.anchor_sizes()) // 2


@dataclass(frozen=True)
class Head:
    type: Literal["yolov4", "yolov5", "yolov8", "ssd"] | None = (
        None  # null: as the model's file says
    )
    classes: int | str | tuple[str, ...] | None = None
    levels: tuple[Level, ...] = ()
    priors: Priors | None = None
    new_coords: bool = False
    format: Literal["detections", "boxes", "fastmot", "raw"] = "detections"

    def class_count(self) -> int:
        assert isinstance(self.classes, int | tuple), "a build starts by completing its head"
        return self.classes if isinstance(self.classes, int) else len(self.classes)


@dataclass(frozen=True)
class Nms:
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    max_detections: int = 100
    max_candidates: int = 1024
    multi_label: bool = False
    plugin: bool | None = None  # null: where the standard operators do not build


@dataclass(frozen=True)
class Layers:
    fp32: tuple[str, ...] = ()
    fp16: tuple[str, ...] = ()

    def __add__(self, other: "Layers") -> "Layers":
        return Layers(self.fp32 + other.fp32, self.fp16 + other.fp16)


@dataclass(frozen=True)
class Rewrites:
    mish: bool = True
    pools: bool = True
    alignment: bool = True
    pointwise: bool = True
    concats: bool = True
    stem: bool = True


@dataclass(frozen=True)
class Calibrator:
    method: Method = "mse"
    percentile: float = 99.999
    data: str | None = None
    sha256: str | None = None
    samples: int | None = None  # 512, or 16 for a stand-in
    device: Literal["auto", "cpu", "cuda"] = "auto"


@dataclass(frozen=True)
class Cache:
    dir: str = "outputs/.cache"
    calibration: str | None = None
    timing: str | None = None


@dataclass(frozen=True)
class Validation:
    enabled: bool = True
    data: str | None = None
    labels: str | None = None
    samples: int = 1024
    max_drop: float | None = None


@dataclass(frozen=True)
class Profile:
    batch: Dimension | None = None
    shapes: dict[str, tuple[Dimension, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class TensorFormat:
    name: str
    dtype: Literal["float32", "float16", "int8"] | None = None
    format: MemoryFormat = "linear"
    range: float | None = None


@dataclass(frozen=True)
class EngineOptions:
    workspace: int | str = "4GiB"
    optimization_level: int | None = None
    profiles: tuple[Profile, ...] = ()
    io: tuple[TensorFormat, ...] = ()
    sparsity: bool = False
    refit: bool = False
    version_compatible: bool = False
    hardware_compatibility: Literal["ampere_plus", "same_compute_capability"] | None = None
    architectures: tuple[str, ...] = ()
    aux_streams: int | None = None
    tactic_sources: tuple[TacticSource, ...] | None = None
    dla_core: int | None = None
    gpu_fallback: bool = False
    error_on_timing_cache_miss: bool = False
    plugins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    version: int = FORMAT_VERSION
    parser: Literal["onnx", "uff", "darknet", "torch", "tensorflow"] | None = None
    model: Model = Model()
    standin: bool = False
    inputs: tuple[Input, ...] = ()
    outputs: tuple[str, ...] = ()
    batch: Dimension | None = None
    head: Head | None = None
    nms: Nms = Nms()
    precision: Precision = "fp16"
    layers: Layers = Layers()
    rewrites: Rewrites = Rewrites()
    calibrator: Calibrator = Calibrator()
    cache: Cache = Cache()
    validation: Validation = Validation()
    backend: Literal["auto", "rtx", "tensorrt"] = "auto"
    engine: EngineOptions = EngineOptions()
    output_dir: str = "outputs"
