"""Train the `demo` detector and write it, with its labelled images, into the package.

Needs PyTorch. From the repository's root: python -m scripts.train_demo
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from builder.data.scenes import CLASSES, Scene, generate_scene

SIZE = 128
BATCH = 24
SCALE_XY = 1.1
ANCHORS = {8: [(16, 16), (26, 26)], 16: [(36, 36), (48, 48)]}  # as in recipes/demo.yaml
# Training counts its seeds up from the last of these, so it never sees a shipped image.
CALIBRATION_SEEDS, VALIDATION_SEEDS = range(64), range(64, 128)


def convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.Mish(),
    )


class CspStage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.down = convolution(inputs, outputs, 3, 2)
        self.bypass = convolution(outputs, half)
        self.enter = convolution(outputs, half)
        self.residual = nn.Sequential(convolution(half, half), convolution(half, half, 3))
        self.join = convolution(outputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        features = self.down(features)
        inner = self.enter(features)
        return self.join(torch.cat([inner + self.residual(inner), self.bypass(features)], 1))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        channels = 2 * (5 + len(CLASSES))
        self.stem = nn.Sequential(convolution(3, 16, 3, 2), convolution(16, 32, 3, 2))
        self.fine = CspStage(32, 48)
        self.coarse = CspStage(48, 64)
        self.lateral = convolution(64, 32)
        self.fine_head = nn.Sequential(
            convolution(80, 32), convolution(32, 48, 3), nn.Conv2d(48, channels, 1)
        )
        self.coarse_head = nn.Sequential(convolution(64, 64, 3), nn.Conv2d(64, channels, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(self.stem(images))
        coarse = self.coarse(fine)
        context = functional.interpolate(self.lateral(coarse), scale_factor=2)
        return self.fine_head(torch.cat([fine, context], 1)), self.coarse_head(coarse)


def level_loss(head: Tensor, stride: int, scenes: list[Scene]) -> Tensor:
    logits = head.unflatten(1, (2, -1)).permute(0, 1, 3, 4, 2)
    cells, targets, kinds = [], [], []
    for image, scene in enumerate(scenes):
        for (left, top, right, bottom), kind in zip(scene.boxes, scene.classes, strict=True):
            x, y = (left + right) / 2 / stride, (top + bottom) / 2 / stride
            for anchor, (side, _) in enumerate(ANCHORS[stride]):
                growth = np.log((right - left) / side)
                if abs(growth) < 0.4:
                    cells.append((image, anchor, int(y), int(x)))
                    targets.append((x % 1, y % 1, growth, growth))
                    kinds.append(kind)
    index = tuple(torch.tensor(cells).T)
    present = torch.zeros(logits.shape[:-1])
    present[index] = 1
    matched = logits[index]
    centres = matched[:, :2].sigmoid() * SCALE_XY - (SCALE_XY - 1) / 2
    boxes = torch.cat([centres, matched[:, 2:4]], 1)
    classes = functional.one_hot(torch.tensor(kinds), len(CLASSES)).float()
    entropy = functional.binary_cross_entropy_with_logits
    return (
        2 * functional.l1_loss(boxes, torch.tensor(targets).float(), reduction="sum")
        + entropy(logits[..., 4], present, reduction="sum")
        + entropy(matched[:, 5:], classes, reduction="sum")
    ) / len(scenes)


def train(steps: int) -> Detector:
    torch.manual_seed(0)
    model = Detector().to(memory_format=torch.channels_last)
    for head in (model.fine_head[-1], model.coarse_head[-1]):
        head.bias.data.view(2, -1)[:, 4] = -4  # most cells are empty
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    for step in range(steps):
        first = VALIDATION_SEEDS.stop + step * BATCH
        scenes = [generate_scene(seed, SIZE, SIZE) for seed in range(first, first + BATCH)]
        rgb = np.stack([scene.pixels[..., ::-1] for scene in scenes])
        heads = model(torch.from_numpy(rgb).permute(0, 3, 1, 2) / 255)
        fine, coarse = (level_loss(*level, scenes) for level in zip(heads, ANCHORS, strict=True))
        optimizer.zero_grad()
        (fine + coarse).backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {(fine + coarse).item():.2f}", flush=True)
    return model.eval()


def write_scenes(folder: Path, seeds: range) -> dict[str, list[dict[str, object]]]:
    """Save the scenes, and return their boxes in COCO's format."""
    folder.mkdir(parents=True, exist_ok=True)
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for seed in seeds:
        scene, name = generate_scene(seed, SIZE, SIZE), f"{seed:03}.jpg"
        cv2.imwrite(str(folder / name), scene.pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
        images.append({"id": seed, "file_name": name, "width": SIZE, "height": SIZE})
        for (left, top, right, bottom), kind in zip(scene.boxes, scene.classes, strict=True):
            width, height = right - left, bottom - top
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": seed,
                    "category_id": kind + 1,
                    "bbox": [left, top, width, height],
                    "area": width * height,
                    "iscrowd": 0,
                }
            )
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)]
    return {"images": images, "annotations": annotations, "categories": categories}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--folder", type=Path, default=Path("builder/assets/demo"))
    arguments = parser.parse_args()
    write_scenes(arguments.folder / "calibration", CALIBRATION_SEEDS)
    labels = write_scenes(arguments.folder / "validation", VALIDATION_SEEDS)
    (arguments.folder / "labels.json").write_text(json.dumps(labels) + "\n")
    torch.onnx.export(
        train(arguments.steps).to(memory_format=torch.contiguous_format),
        (torch.zeros(1, 3, SIZE, SIZE),),
        arguments.folder / "demo.onnx",
        input_names=["images"],
        output_names=["fine", "coarse"],
        opset_version=13,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
