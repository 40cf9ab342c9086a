"""TensorRT's messages: all of them to a log, and the errors kept to explain a failure."""

from collections.abc import Callable
from typing import Any

# RTX adds this to any failure on a machine with no GPU, whatever its cause.
_IRRELEVANT = ("CUDA driver version is insufficient", "no CUDA-capable device")
_MOST_CAUSES = 3


def make_logger(trt: Any, write: Callable[[str], object]) -> Any:
    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.INFO):
                write(f"[{severity.name}] {message}")
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)

        def causes(self) -> str:
            relevant = [m for m in self.errors if not any(noise in m for noise in _IRRELEVANT)]
            self.errors = []
            lines = list(dict.fromkeys(" ".join(message.split()) for message in relevant))
            return "".join(f"\n  {line:.500}" for line in lines[:_MOST_CAUSES])

    return Logger()
