"""A copy of a torch.export file that holds tensors and a graph, and nothing that can run.

PyTorch's loader unpickles entries, loads compiled libraries, imports the types of inputs and
outputs, evaluates size expressions and guards, and pastes names into generated Python. So it is
shown only what has been checked here.
"""

import ast
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from builder.errors import InputError
from builder.parsers.pytorch.archive import Archive

DEEPEST = 64
LONGEST_EXPRESSION = 4096
_GRAPH = "models/model.json"
_PAYLOADS = {"data/weights": "model_weights_config.json"}
_PAYLOADS |= {"data/constants": "model_constants_config.json"}
_MARKERS = ("archive_format", "archive_version", ".data/version", "byteorder")
_NAME = re.compile(r"[\w.+-]*")
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|torchvision)\.\w+\.[A-Za-z]\w*"
    r"|torch\.ops\.higher_order\.(cond|scan|while_loop|wrap_with_(autocast|set_grad_enabled))"
    r"|torch\.sym_[a-z]+|torch\._sym_sqrt|math\.(ceil|floor|trunc)"
    r"|_operator\.(getitem|add|sub|mul|(floor|true)div|mod|pow|neg|pos|[lg][te]|eq|ne|and_|or_)"
)
_SIZE_FUNCTIONS = frozenset(
    "Abs Add And CeilDiv CeilToInt CleanDiv Equality Float FloatPow FloatTrueDiv FloorDiv "
    "FloorToInt GreaterThan Identity IntTrueDiv Integer LessThan Max Min Mod ModularIndexing Mul "
    "Not Or Pow PowByNatural PythonMod Rational RoundToInt StrictGreaterThan StrictLessThan Symbol "
    "ToFloat TruncToFloat TruncToInt Unequality Where ceiling false floor oo true".split()
)
_REPLACED: dict[str, Any] = {"metadata": {}, "guards_code": [], "treespec_namedtuple_fields": {}}
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


class _UnsafeError(Exception):
    pass


def write_vetted_copy(archive: Archive, target: Path) -> list[str] | None:
    """Returns the outputs' names, where the model gives them any."""
    needed = [_GRAPH, *(f"{folder}/{name}" for folder, name in _PAYLOADS.items())]
    if not archive.entries.keys() >= set(needed):
        raise InputError(
            f"{archive.path} is neither a YOLOv5 checkpoint nor a torch.export file of PyTorch 2.9 "
            "or later. Earlier ones pickle their weights: export it again, or as ONNX."
        )
    try:
        with zipfile.ZipFile(target, "w") as copy:
            return _copy(archive, copy)
    except _UnsafeError as error:
        raise InputError(
            f"{archive.path} holds {error}, which could run code and is not loaded. Export the "
            "model with plain tensors and PyTorch's own operators, or as ONNX."
        ) from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise archive.damaged(error) from error


def _copy(archive: Archive, copy: zipfile.ZipFile) -> list[str] | None:
    def write(name: str, content: bytes | str) -> None:
        copy.writestr(f"model/{name}", content)

    program = json.loads(archive.read_description(_GRAPH))
    module = program["graph_module"]
    names = _output_names(module.pop("module_call_graph")[0]["signature"]["out_spec"])
    program = _vetted(program, "", 0)
    program["graph_module"]["module_call_graph"] = _flat_call(module["signature"])
    write(_GRAPH, json.dumps(program))
    for folder, name in _PAYLOADS.items():
        listed = _vetted(json.loads(archive.read_description(f"{folder}/{name}")), "", 0)
        for key, payload in listed["config"].items():
            is_raw = re.fullmatch(r"(weight|tensor)_\d+", payload["path_name"])
            if payload["use_pickle"] is not False or not is_raw:
                raise _UnsafeError(f"'{key:.80}' as a pickle")
        write(f"{folder}/{name}", json.dumps(listed))
        for file in sorted({payload["path_name"] for payload in listed["config"].values()}):
            write(f"{folder}/{file}", archive.read(f"{folder}/{file}"))
    write("data/sample_inputs/model.pt", b"")  # a pickle, and the graph has their shapes
    for name in _MARKERS:
        write(name, archive.read_description(name))
    return names


def _vetted(value: Any, key: str, depth: int) -> Any:
    if depth > DEEPEST:
        raise ValueError(f"it nests more than {DEEPEST} deep, the limit")
    if isinstance(value, list):
        return [_vetted(item, key, depth + 1) for item in value]
    if isinstance(value, str):
        return _vetted_text(value, key)
    if not isinstance(value, dict):
        return value
    if value.keys() == {"type", "index"}:  # a device, which this machine need not have
        return {"type": "cpu", "index": None}
    by_name = key.endswith("_values") or key == "config"  # these keys are the model's own words
    return {
        _vetted_text(name, ""): _REPLACED[name]
        if name in _REPLACED and not by_name
        else _vetted(item, name, depth + 1)
        for name, item in value.items()
    }


def _vetted_text(text: str, key: str) -> str:
    if key in ("as_string", "as_strings"):  # modes, equations and messages
        return re.sub(r"""[^ -~]|['"\\{}]""", " ", text)
    if key == "expr_str":
        if len(text) > LONGEST_EXPRESSION or not _is_arithmetic(text):
            raise _UnsafeError(f"the size expression {text!r:.80}")
    elif key in ("target", "as_operator"):
        if not _OPERATOR.fullmatch(text):
            raise _UnsafeError(f"the operator {text!r:.80}")
    elif not _NAME.fullmatch(text):
        raise _UnsafeError(f"the name {text!r:.80}")
    return text


def _is_arithmetic(text: str) -> bool:
    def allowed(node: ast.expr, quoted: bool = False) -> bool:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            # Any other function would evaluate a string.
            quotes = node.func.id in ("Symbol", "Float")
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            return allowed(node.func) and all(allowed(item, quotes) for item in arguments)
        if isinstance(node, ast.Constant):
            is_text = isinstance(node.value, str)
            return isinstance(node.value, int) or (
                is_text and quoted and bool(_NAME.fullmatch(str(node.value)))
            )
        if isinstance(node, ast.UnaryOp):
            return allowed(node.operand)
        return isinstance(node, ast.Name) and node.id in _SIZE_FUNCTIONS

    try:
        return allowed(ast.parse(text, mode="eval").body)
    except (SyntaxError, MemoryError):
        return False


def _output_names(specification: str) -> list[str] | None:
    """The keys of a dictionary of tensors, as Transformers' models return."""
    _, tree = json.loads(specification)
    if tree == _LEAF:
        return ["output"]
    if any(child != _LEAF for child in tree["children_spec"]):
        return None
    keys = json.loads(tree["context"]) if tree["context"].startswith("[") else None
    if not keys or not all(isinstance(key, str) for key in keys):
        return [f"output_{index}" for index in range(len(tree["children_spec"]))]
    return keys


def _flat_call(signature: dict[str, Any]) -> list[Any]:
    """Tensors in and tensors out, so that the classes that held them need not be installed."""

    def node(kind: str, context: str, children: list[Any]) -> dict[str, Any]:
        return {"type": f"builtins.{kind}", "context": context, "children_spec": children}

    def leaves(specs: str, *kinds: str) -> dict[str, Any]:
        return node("tuple", "null", [_LEAF for spec in signature[specs] if spec.keys() & kinds])

    arguments = [leaves("input_specs", "user_input", "constant_input"), node("dict", "[]", [])]
    call: dict[str, Any] = {
        "inputs": [],
        "outputs": [],
        "in_spec": json.dumps([1, node("tuple", "null", arguments)]),
        "out_spec": json.dumps([1, leaves("output_specs", "user_output")]),
        "forward_arg_names": None,
    }
    return [{"fqn": "", "signature": call}]
