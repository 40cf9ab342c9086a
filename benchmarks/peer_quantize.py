"""A folder of images to an INT8 engine with a peer's quantizer. Runs in the peers' environment.

python peer_quantize.py modelopt|onnxruntime MODEL FOLDER COUNT stretch|letterbox SIZE
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx


def prepare(path: Path, resize: str, size: int) -> np.ndarray:
    pixels = cv2.imread(str(path))
    scales = [size / max(pixels.shape[:2])] * 2 if resize == "letterbox" else None
    height, width = (
        np.rint(np.multiply(pixels.shape[:2], scales)).astype(int) if scales else (size, size)
    )
    canvas = np.full((size, size, 3), 114, np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    canvas[top : top + height, left : left + width] = cv2.resize(pixels, (int(width), int(height)))
    return canvas[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)


def with_modelopt(model: str, images: list[np.ndarray]) -> None:
    from modelopt.onnx.quantization import quantize

    data = np.concatenate(images)
    images.clear()
    quantize(model, "int8", data, "entropy", calibration_eps=["cpu"], output_path="peer.onnx")


def with_onnxruntime(model: str, images: list[np.ndarray]) -> None:
    """With the options that TensorRT needs: by default its output scores 0 and does not build."""
    from onnxruntime import quantization

    name = onnx.load(model).graph.input[0].name

    class Reader(quantization.CalibrationDataReader):
        def __len__(self) -> int:
            return len(images)

        def set_range(self, start_index: int, end_index: int) -> None:
            self.rest = iter(images[start_index:end_index])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: image} for image in self.rest), None)

    quantization.quantize_static(
        model,
        "peer.onnx",
        Reader(),
        op_types_to_quantize=["Conv"],
        per_channel=True,
        calibrate_method=quantization.CalibrationMethod.Entropy,
        extra_options={
            "ActivationSymmetric": True,
            "WeightSymmetric": True,
            "QuantizeBias": False,
            "AddQDQPairToWeight": True,
            "OpTypesToExcludeOutputQuantization": ["Conv"],
            "CalibStridedMinMax": 1,
        },
    )


def compile_plainly(model: str, plan: str) -> None:
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(model):
        sys.exit(str(parser.get_error(0)))
    Path(plan).write_bytes(
        builder.build_serialized_network(network, builder.create_builder_config())
    )


if __name__ == "__main__":
    tool, model, folder, count, resize, size = sys.argv[1:]
    files = sorted(Path(folder).rglob("*.jpg"))[: int(count)]
    quantizer = {"modelopt": with_modelopt, "onnxruntime": with_onnxruntime}[tool]
    quantizer(model, [prepare(file, resize, int(size)) for file in files])
    compile_plainly("peer.onnx", "peer.engine")
