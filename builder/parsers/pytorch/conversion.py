"""Running PyTorch's own ONNX exporter, quietly."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx_graphsurgeon as gs

from builder.errors import BuildError, InputError, listing
from builder.extras import install_command
from builder.parsers.onnx_file import parse_onnx

_EXPORTED_OPSET = 18  # the one that the exporter writes without converting


def require_extra(what: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"{what} needs {listing(missing)}. Install the extra: {install_command('torch')}"
        )


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """PyTorch prints, warns and logs at length, and raises exceptions of every type."""
    disabled, unseen = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with redirect_stdout(unseen), redirect_stderr(unseen), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (BuildError, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        raise InputError(f"{failure}: {summary:.300}. {remedy}") from error
    finally:
        logging.disable(disabled)


def to_graph(what: str, model: Any, outputs: Sequence[str], **options: Any) -> gs.Graph:
    import torch

    # Through a file, because the weights may not fit in a protobuf.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        remedy = "Check the shapes in inputs, or export it to ONNX yourself."
        with explained(f"PyTorch cannot convert {what}", remedy):
            program = torch.onnx.export(
                model, dynamo=True, opset_version=_EXPORTED_OPSET, verbose=False, **options
            )
        assert program is not None
        program.save(path, external_data=True)
        return parse_onnx(path, outputs)
