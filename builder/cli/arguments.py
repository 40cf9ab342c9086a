"""Every verb's options, in one place that imports nothing, so that help is instant."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter

from builder import __version__
from builder.errors import InputError, choices

_VERBS = {
    "init": "write a recipe for a model, or for a trtexec command",
    "list": "show the recipes and their builds",
    "plan": "say what a build would run, and why",
    "rebuild": "build a directory again from its config.yaml",
    "infer": "print or draw an engine's answers for images",
    "bench": "time an engine, and list its slowest layers",
    "gc": "free the cache",
    "doctor": "show what this machine can build and run",
    "schema": "print the JSON Schema of recipes, for editors",
}
_HELP = """\
Build checked TensorRT engines from recipes.

  builder recipe=demo precision=int8          build; prints the output directory
  builder -m recipe=a,b precision=fp16,int8   build every combination

recipe=NAME is recipes/NAME.yaml, or a shipped recipe. Any of its keys can be
overridden: model.path=my.onnx 'batch=[1,4,8]' nms.iou_threshold=0.6

verbs, each with its own --help:
"""


def parse_arguments(words: list[str]) -> tuple[str, Namespace]:
    first = words[0] if words else "--help"
    if "--trtexec" in words[:-1]:  # its value may itself start with a dash
        at = words.index("--trtexec")
        words = [*words[:at], f"--trtexec={words[at + 1]}", *words[at + 2 :]]
    if first in _VERBS:
        return first, _verb_parser(first).parse_intermixed_args(words[1:])
    if first.isalpha():
        raise InputError(f"'{first}' is neither key=value nor a verb. {choices(first, _VERBS)}")
    verbs = "".join(f"  {verb:9}{purpose}\n" for verb, purpose in _VERBS.items())
    parser = ArgumentParser(
        "builder", description=_HELP + verbs, formatter_class=RawDescriptionHelpFormatter
    )
    _add_recipe(parser)
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the recipe instead of building")
    parser.add_argument("--version", action="version", version=__version__)
    return "build", parser.parse_intermixed_args(words or [first])


def _add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")


def _add_engine(parser: ArgumentParser) -> None:
    parser.add_argument("directory", help="as a build printed it")
    parser.add_argument("--plugin", action="append", default=[], metavar="LIBRARY")


def _verb_parser(verb: str) -> ArgumentParser:
    parser = ArgumentParser(f"builder {verb}", description=_VERBS[verb])
    add = parser.add_argument
    if verb == "plan":
        _add_recipe(parser)
    elif verb == "init":
        add("model", nargs="?", help="a .onnx, .uff, .weights, .pt, .pt2 or .pb file")
        add("--trtexec", metavar="COMMAND", help="the command line to translate, in quotes")
        add("--name", help="of the recipe (default: the file's)")
    elif verb == "list":
        add("--output-dir", metavar="DIR", default="outputs")
    elif verb == "rebuild":
        add("directory")
        add("overrides", nargs="*", metavar="key=value", help="for files that have moved")
    elif verb == "infer":
        _add_engine(parser)
        add("images", nargs="+", help="files or folders")
        add("--draw", metavar="DIR", help="also save the images there, with their boxes")
    elif verb == "bench":
        _add_engine(parser)
        add("--batch", type=int, help="default: the opt batch")
        add("--runs", type=int, default=300)
    elif verb == "gc":
        add("--max-size", metavar="SIZE", help="keep the most recently used, up to this: 20GiB")
        add("--max-age", metavar="AGE", help="keep what was used within this (default: 30d)")
        add("--cache-dir", metavar="DIR", default="outputs/.cache")
        add("-n", "--dry-run", action="store_true", help="only list what would go")
    return parser
