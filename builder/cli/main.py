"""The command line: reads the words, finds the verb, and turns a failure into an exit status."""

import argparse
import importlib
import sys

from builder import __version__
from builder.cli import display
from builder.errors import BuildError

_INTERRUPTED = 130
_HELP = """\
Build checked TensorRT engines from recipes.

  builder recipe=demo precision=int8          build; prints the output directory
  builder -m recipe=a,b precision=fp16,int8   build every combination

recipe=NAME is recipes/NAME.yaml, or a shipped recipe. Any of its keys can be
overridden: model.path=my.onnx batch=[1,4,8] nms.iou_threshold=0.6
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "builder", description=_HELP, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the recipe instead of building")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def main(words: list[str] | None = None) -> int:
    arguments = _parser().parse_intermixed_args(sys.argv[1:] if words is None else words)
    display.attach()
    try:
        return importlib.import_module("builder.cli.build").run(arguments)
    except (BuildError, OSError) as error:
        from builder.jobs import explain

        message, status = explain(error)
        display.say(f"error: {message}")
        return status
    except KeyboardInterrupt:
        display.say("interrupted; finished steps are kept")
        return _INTERRUPTED
