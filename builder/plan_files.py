"""Recognizing an engine's file where a model or a build's directory was wanted."""

from pathlib import Path

from builder.errors import InputError

_MAGIC = (b"ptrt", b"ftrt", b"vtrt")  # TensorRT 8, its successors, and TensorRT-RTX
_LENGTH_BYTES = 4


def refuse_plan(path: Path, remedy: str) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(_LENGTH_BYTES + 1)
        if start.startswith(_MAGIC):
            raise InputError(f"{path} is a TensorRT engine. {remedy}")
        length = int.from_bytes(start[:_LENGTH_BYTES], "little")
        file.seek(_LENGTH_BYTES + length)
        if start.endswith(b"{") and file.read(4) in _MAGIC:
            raise InputError(
                f"{path} is a TensorRT engine behind {length} bytes of JSON, as Ultralytics "
                f"writes them. {remedy}"
            )
