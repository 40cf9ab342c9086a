"""The command line: reads the words, finds the verb, and turns a failure into an exit status."""

import importlib
import os
import sys

from builder.cli import display
from builder.cli.arguments import parse_arguments
from builder.errors import BuildError, explain

_INTERRUPTED = 130


def main(words: list[str] | None = None) -> int:
    # OpenCV reads this as it loads. Its own limit lets a small file take 3 GB.
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(2**27))
    display.attach()
    try:
        verb, arguments = parse_arguments(sys.argv[1:] if words is None else words)
        return importlib.import_module(f"builder.cli.{verb}").run(arguments)
    except (BuildError, OSError) as error:
        message, status = explain(error)
        display.say(f"error: {message}")
        return status
    except KeyboardInterrupt:
        display.say("interrupted; finished steps are kept")
        return _INTERRUPTED
