"""UFF files and recipes that are wrong, by design and at random."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.errors import InputError
from builder.graph.trace import trace
from builder.parsers import uff as parser
from builder.parsers.uff.operations import OPERATIONS
from builder.parsers.uff.schema import MetaGraph
from builder.sources import ModelSource
from builder.store.digests import SourceFile
from tests.support import build, noise
from tests.test_ssd import USUAL, write_tail
from tests.test_uff import arithmetic_cases, layer_cases, movement_cases, uff_recipe, write_strided
from tests.uff_files import Uff


def parse():
    return parser.parse(ModelSource("uff", (SourceFile(Path("model.uff"), ""),)), (), ())


def unsupported(uff, x):
    engine = uff("_TRTEngineOp", uff("_Erf", uff("_Erf", x, id="a"), id="b"), id="engine")
    return uff("_Split", engine, id="split")


def cyclic(uff, x):
    return uff("_AddV2", x, uff("Identity", "second", id="first"), id="second")


def with_const(change):
    def write(uff, x):
        name = uff.const(noise(4))
        change(uff.nodes[-1].fields, uff.model.referenced_data)
        return uff("_AddV2", x, name)

    return write


def refer_in_a_circle(fields, referenced):
    fields["values"].ref = referenced["b"].ref = "a"
    referenced["a"].ref = "b"


def doubled_constants(uff, x):
    constant = uff.const(noise(1024))
    for _ in range(40):
        constant = uff("Concat", constant, uff("Unary", constant, func="neg"), axis=0)
    return uff("_AddV2", x, constant)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (unsupported, ["_Erf (at 'a', 'b')", "_TRTEngineOp (at 'engine'", "TF-TRT", "_Split (at"]),
        (cyclic, ["cycle", "first", "second"]),
        (lambda uff, x: uff("_AddV2", x, "gone"), ["reads 'gone', which the file lacks"]),
        (lambda uff, x: uff("_AddV2", x), ["has 1 inputs, but needs 2"]),
        (lambda uff, x: uff("Unary", x, func="sqr"), ["Did you mean 'sqrt'"]),
        (lambda uff, x: uff("Unary", x), ["lacks its field 'func'"]),
        (lambda uff, x: uff("Identity", x, id="x"), ["repeated"]),
        (lambda uff, x: x, ["also its input"]),
        (lambda uff, x: uff.const([1.0]), ["depend on no input"]),
        (lambda uff, x: uff.conv(x, noise(1, 1, 4, 4), strides=[0, 1]), ["strides [0, 1]"]),
        (lambda uff, x: uff.conv(x, noise(1, 1, 5, 4)), ["needs 5 channels", "register_input"]),
        (lambda uff, x: uff("Pad", x, [[0, 0], [0, 2**30], [0, 2**30], [0, 0]]), ["2^31"]),
        (lambda uff, x: uff("_AddV2", x, np.zeros(0)), ["lost its value"]),
        (with_const(lambda fields, _: fields["shape"].i_list.val.append(2**40)), ["16 bytes"]),
        (with_const(lambda _, referenced: referenced.clear()), ["which the file lacks"]),
        (with_const(refer_in_a_circle), ["references in a cycle"]),
        (doubled_constants, ["far larger than the file's weights"]),
    ],
)
def test_broken_graphs_are_refused(cli, write, words):
    uff = Uff()
    uff.save(write(uff, uff.input(-1, 6, 8, 4)))
    assert cli(uff_recipe()).refused(*words)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, ["does not say the shape of input 'x'", "register_input"]),
        ({"inputs": [{"name": "z"}]}, ["no input 'z'", "Available: x"]),
        ({"outputs": ["MarkOutput_1"]}, ["Its own outputs: y", "Did you mean 'MarkOutput_0'"]),
        ({"inputs": [{"shape": [1, 32, 3, 8, 8]}]}, ["has 5 dimensions"]),
        ({"inputs": [{"shape": [3, 100_000, 100_000]}]}, ["2^31"]),
    ],
    ids=str,
)
def test_wrong_registrations_are_refused(cli, keys, words):
    write_strided()
    assert cli(uff_recipe(**keys)).refused(*words)


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "not a UFF model"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b'node {\n  name: "x"', "TensorFlow graph as text"),
        (b"version: 1\ngraphs { nodes {", "not UFF text"),
        (
            b'version: 1\nreferenced_data { value { blob: "(...64 bytes skipped...)"',
            "without weights",
        ),
    ],
)
def test_other_files_are_explained(cli, content, word):
    Path("model.uff").write_bytes(content)
    assert cli(uff_recipe()).refused(word)


def test_limits_on_size_are_stated(cli, monkeypatch):
    write_strided(-1, 8, 8, 3)
    monkeypatch.setattr("builder.parsers.uff.reading.MOST_NODES", 3)
    assert cli(uff_recipe()).refused("over the limit of 3")
    Path("model.uff").write_bytes(b"version: 1" + b" " * 2**23)
    assert cli(uff_recipe()).refused("over 8 MiB")


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("[" * 100_000, "must be JSON"),
        ('{"input_names": "x", "output_names": "y"}', "must be JSON"),
        ('{"input_names": ["z"], "output_names": ["y"]}', "lists an input 'z'"),
    ],
    ids=["nested", "no lists", "another model's"],
)
def test_wrong_metadata_is_refused(cli, text, word):
    write_strided(-1, 8, 8, 3)
    Path("model.metadata").write_text(text)
    assert cli(uff_recipe()).refused("model.metadata", word)


def test_text_that_has_its_weights_builds_the_same_graph():
    write_strided(-1, 8, 8, 3)
    binary, path = build(uff_recipe()), Path("model.uff")
    path.write_text(text_format.MessageToString(MetaGraph.FromString(path.read_bytes())))
    assert build(uff_recipe()).directory == binary.directory


def test_a_chain_deeper_than_pythons_stack_is_read():
    uff = Uff()
    x = uff.input(-1, 4)
    for _ in range(2000):
        x = uff("Activation", x, func="relu")
    uff.save(x)
    assert [node.op for node in parse().nodes] == ["Relu"] * 2000


def test_every_truncation_is_refused():
    write_strided(-1, 8, 8, 3)
    content = Path("model.uff").read_bytes()
    for length in range(len(content)):
        Path("model.uff").write_bytes(content[:length])
        with pytest.raises(InputError):
            parse()


def sound_files():
    """One for each case of the other tests, with only the nodes that it needs."""
    for cases in layer_cases, arithmetic_cases, movement_cases:
        uff = Uff()
        start = uff.conv(uff.input(-1, 6, 8, 4), noise(1, 1, 4, 4))
        for name, _ in cases(uff, start, noise(1, 6, 8, 4)):
            yield uff.save(name).read_bytes()
            del uff.nodes[-1]
    for tiled in [False, True] * 5:
        write_tail(USUAL, tiled)
        yield Path("model.uff").read_bytes()


def damaged(content, chance):
    model = MetaGraph.FromString(content)
    nodes, odd = model.graphs[0].nodes, [0, 1, -1, 2, 3, 5, -7, 2**31 - 1, 2**40, -(2**63)]
    node = chance.choice(nodes[-5:])
    field = node.fields[chance.choice(sorted(node.fields) or ["axis"])]
    kind = chance.randrange(8)
    if kind == 0:
        node.operation = chance.choice([*OPERATIONS, "Input", "MarkOutput"])
    elif kind == 1 and node.inputs:
        node.inputs[chance.randrange(len(node.inputs))] = chance.choice(nodes).id
    elif kind == 2 and node.inputs:
        del node.inputs[chance.randrange(len(node.inputs))]
    elif kind == 3:
        field.d = chance.choice([*odd, np.nan, np.inf, 1e-30, 0.5])
    elif kind == 4 and "values" in node.fields:
        data = model.referenced_data[node.fields["values"].ref]
        data.blob = np.int32(chance.choices(odd[:8], k=len(data.blob) // 4)).tobytes()
    elif kind == 5:
        flipped = bytearray(content)
        flipped[chance.randrange(len(content))] = chance.randrange(256)
        return flipped
    elif field.HasField("i_list"):
        field.i_list.val[:] = chance.choices(odd, k=len(field.i_list.val) + (kind == 6))
    else:
        field.i = chance.choice(odd)
    return model.SerializeToString(deterministic=True)


def test_a_damaged_file_is_refused_or_gives_a_sound_graph():
    files = list(sound_files())

    @settings(max_examples=600)
    @given(st.integers(0, 2**32))
    def check(seed):
        chance, graph = random.Random(seed), None
        Path("model.uff").write_bytes(damaged(chance.choice(files), chance))
        with suppress(InputError):
            graph = parse()
        if graph is not None:
            shapes = {t.name: tuple(size or 1 for size in t.sizes) for t in graph.inputs}
            traced = trace(graph, shapes)
            assert all(traced[tensor].shape is not None for tensor in graph.outputs)

    check()
