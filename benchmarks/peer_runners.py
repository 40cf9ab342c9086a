"""Frames to boxes as people write it by hand, around an engine of the model alone."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import tensorrt_rtx as trt
import torch
from torchvision.ops import batched_nms

from builder.recipe.schema import Head

SCORE, OVERLAP, MOST = 0.25, 0.45, 100
LOGGER = trt.Logger(trt.Logger.ERROR)
RUNTIME = trt.Runtime(LOGGER)


class TorchEngine:
    """A plan on PyTorch's memory. Its runtime cache lies beside it, and is made if absent."""

    def __init__(self, plan: Path) -> None:
        self.engine, saved = (
            RUNTIME.deserialize_cuda_engine(plan.read_bytes()),
            plan.with_name("runtime.cache"),
        )
        names = [self.engine.get_tensor_name(n) for n in range(self.engine.num_io_tensors)]
        tensors = [torch.rand(tuple(self.engine.get_tensor_shape(n)), device="cuda") for n in names]
        self.input, *self.outputs = tensors
        self.config = self.engine.create_runtime_config()
        self.cache = self.config.create_runtime_cache()
        if saved.exists():
            self.cache.deserialize(saved.read_bytes())
        self.config.set_runtime_cache(self.cache)
        self.context = self.engine.create_execution_context(self.config)
        for name, tensor in zip(names, tensors, strict=True):
            self.context.set_tensor_address(name, tensor.data_ptr())
        if not saved.exists():
            saved.write_bytes(bytes(self.cache.serialize()))

    def enqueue(self) -> None:
        assert self.context.execute_async_v3(torch.cuda.current_stream().cuda_stream)


def captured(work: Callable[[], object]) -> tuple[torch.cuda.CUDAGraph, object]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = work()
    return graph, result


class Decoder:
    """To rows of centre, size, objectness and class probabilities, on the outputs' own device."""

    def __init__(self, head: Head, size: int, device: str) -> None:
        self.levels = []
        for level in head.levels:
            steps = torch.arange(size // level.stride, device=device)
            cells = (
                torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
                - (level.scale_xy - 1) / 2
            )
            self.levels.append(
                (level, cells, torch.tensor(level.anchors, device=device)[:, None, None])
            )

    def __call__(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        rows = []
        for (level, cells, anchors), raw in zip(self.levels, outputs, strict=False):
            values = raw.unflatten(1, (len(anchors), -1)).permute(0, 1, 3, 4, 2)
            centres = (values[..., :2].sigmoid() * level.scale_xy + cells) * level.stride
            parts = centres, values[..., 2:4].exp() * anchors, values[..., 4:].sigmoid()
            rows.append(torch.cat(parts, -1).flatten(1, 3))
        return torch.cat(rows, 1) if rows else outputs[0]


def geometry(size: int, letterbox: bool) -> tuple[int, int]:
    """The height of a resized 1080p frame, and the margin above it."""
    height = size * 1080 // 1920 if letterbox else size
    return height, (size - height) // 2


class WithTorch:
    """Pinned upload; resize, engine and decode in one CUDA graph; one torchvision NMS a batch."""

    def __init__(self, plan: Path, head: Head, letterbox: bool) -> None:
        engine = self.engine = TorchEngine(plan)
        batch, size = engine.input.shape[0], engine.input.shape[3]
        height, top = geometry(size, letterbox)
        self.pinned = torch.empty((batch, 1080, 1920, 3), dtype=torch.uint8).pin_memory()
        self.frames, decode = self.pinned.cuda(), Decoder(head, size, "cuda")
        shift = torch.tensor([0, top] * 2, device="cuda")
        scale = torch.tensor([1920 / size, 1080 / height] * 2, device="cuda")
        self.constants = decode, shift, scale
        engine.input.fill_(114 / 255)

        def work() -> torch.Tensor:
            planes = self.frames.permute(0, 3, 1, 2).half()
            resized = torch.nn.functional.interpolate(planes, (height, size), mode="bilinear")
            engine.input[:, :, top : top + height] = resized.flip(1) / 255
            engine.enqueue()
            rows = decode(engine.outputs)
            best, kinds = rows[..., 5:].max(-1, keepdim=True)
            corners = torch.cat(
                [rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], -1
            )
            return torch.cat([(corners - shift) * scale, best * rows[..., 4:5], kinds], -1)

        self.graph, self.rows = captured(work)

    def __call__(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        for index, frame in enumerate(frames):
            self.pinned[index].copy_(torch.from_numpy(frame))
            self.frames[index].copy_(self.pinned[index], non_blocking=True)
        self.graph.replay()
        images, places = torch.nonzero(self.rows[..., 4] > SCORE, as_tuple=True)
        rows = self.rows[images, places]
        kept = batched_nms(rows[:, :4], rows[:, 4], images * 1000 + rows[:, 5], OVERLAP)
        found = torch.cat([rows, images[:, None]], 1)[kept].cpu().numpy()
        return [found[found[:, 6] == index][:MOST] for index in range(len(frames))]


class WithPolygraphy:
    """OpenCV before and after Polygraphy's runner."""

    def __init__(self, plan: Path, head: Head, letterbox: bool) -> None:
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
        from polygraphy.backend.trt import TrtRunner

        self.engine = TorchEngine(plan)
        self.runner, self.size = TrtRunner(self.engine.context), self.engine.input.shape[3]
        self.runner.activate()
        (self.name,) = self.runner.get_input_metadata()
        self.decode, self.shape = Decoder(head, self.size, "cpu"), geometry(self.size, letterbox)

    def __call__(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        height, top = self.shape
        resized = (cv2.resize(frame, (self.size, height)) for frame in frames)
        padded = [
            cv2.copyMakeBorder(r, top, top, 0, 0, cv2.BORDER_CONSTANT, value=[114] * 3)
            for r in resized
        ]
        blob = cv2.dnn.blobFromImages(padded, 1 / 255, swapRB=True)
        outputs = self.runner.infer({self.name: blob}, check_inputs=False)
        found = []
        for rows in self.decode([torch.from_numpy(value) for value in outputs.values()]).numpy():
            rows = rows[rows[:, 4] > SCORE]
            boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2 - (0, top), rows[:, 2:4]])
            scores, kinds = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1)
            kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores, kinds, SCORE, OVERLAP))[:MOST]
            found.append(boxes[kept] * ([1920 / self.size, 1080 / height] * 2))
        return found
