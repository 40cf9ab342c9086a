"""Each rewrite for speed against the original, and what happens when one does not load."""

import ml_dtypes
import numpy as np
import onnx_graphsurgeon as gs
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from builder.backend import toolchain
from builder.backend.cuda import Gpu
from builder.errors import LoadError
from builder.graph.profile import set_profile
from builder.graph.session import Session
from builder.manifest import Latency
from builder.precision.simulation import simulate
from builder.rewrites.mish import spell_out_mish
from builder.tensors import TensorSpec
from tests.support import (
    UNCHECKED,
    build,
    graph_of,
    noise,
    runner,
    write_convnet,
    write_images,
    write_model,
    write_recipe,
)


@pytest.mark.parametrize(
    ("dtype", "steps"), [(np.float16, 4), (ml_dtypes.bfloat16, 4), (np.float32, 8)]
)
def test_mish_over_every_16_bit_value(dtype, steps):
    carrier = np.float16 if dtype == np.float16 else ml_dtypes.bfloat16
    x = np.arange(2**16, dtype=np.uint16).view(carrier).astype(np.float32)
    x = x[np.isfinite(x)]
    source, result = gs.Variable("x", np.dtype(dtype)), gs.Variable("y", np.dtype(dtype))
    graph = gs.Graph(
        [gs.Node("Mish", "mish", {}, [source], [result])], [source], [result], opset=22
    )
    spell_out_mish(graph)
    set_profile(graph, (TensorSpec("x", np.dtype(dtype).name, *[x.shape] * 3),))
    (found,) = Session(simulate(graph))({"x": x}).values()
    exact = x * np.tanh(np.logaddexp(0, x.astype(np.float64)))
    assert_allclose(found, exact, rtol=steps * float(ml_dtypes.finfo(dtype).eps), atol=2e-6)


def both_ways(rewrite, *words):
    return (build(write_recipe(), *words, f"rewrites.{rewrite}={on}") for on in ("true", "false"))


def test_chained_pools_are_exact():
    write_model(
        """(float[1,2,11,7] x) => (float[] y) {
            a = MaxPool<kernel_shape=[13,13], auto_pad="SAME_UPPER">(x)
            b = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)
            c = MaxPool<kernel_shape=[9,9], auto_pad="SAME_UPPER">(x)
            d = MaxPool<kernel_shape=[4,4], auto_pad="SAME_UPPER">(x)
            y = Concat<axis=1>(a, b, c, d)
        }"""
    )
    chained, plain = both_ways("pools")

    def kernels(built):
        return sorted(
            a.ints[0] for n in graph_of(built).node for a in n.attribute if a.name == "kernel_shape"
        )

    assert (kernels(chained), kernels(plain)) == ([4, 5, 5, 5], [4, 5, 9, 13])
    x = noise(1, 2, 11, 7) - 5
    assert_array_equal(runner(chained)(x)[0], runner("model.onnx")(x)[0])


def test_aligned_channels_change_nothing():
    write_model(
        "(float[1,8,4,4] x) => (float[] y) { y = Conv(x, w, b) }", w=noise(21, 8, 1, 1), b=noise(21)
    )
    aligned, plain = both_ways("alignment", "batch=[1,2,2]")
    assert [24, 8, 1, 1] in [list(tensor.dims) for tensor in graph_of(aligned).initializer]
    x = noise(2, 8, 4, 4)
    assert_allclose(runner(aligned)(x)[0], runner(plain)(x)[0], rtol=2**-11)


@pytest.fixture
def timed(monkeypatch):
    """A GPU on which engines take the time that the test gives, by precision."""
    from builder.backend import child

    real, times = child.in_child, {}

    def in_child(log, gpu, function, *arguments):
        if gpu is None:
            return real(log, gpu, function, *arguments)
        engine = arguments[1]
        if times.get("refuse", b"\0" * 99) in engine.file.path.with_name("build.log").read_bytes():
            raise LoadError("no kernel")
        return Latency(times[engine.options.precision], gpu.name, True)

    monkeypatch.setattr(toolchain, "visible_gpus", lambda: (Gpu("Ada", 89),))
    monkeypatch.setattr(child, "in_child", in_child)
    return times


def test_a_rewrite_that_does_not_load_is_dropped(cli, timed):
    timed |= {"fp16": 1.0, "refuse": b"mish/Exp"}
    run = cli("recipe=demo", UNCHECKED)
    assert "only without rewrites.mish" in run.err
    assert "mish: false" in (run.directory / "config.yaml").read_text()


def test_auto_publishes_the_fastest_and_does_not_measure_again(cli, timed):
    timed |= {"fp16": 2.0, "int8": 1.0, "fp8": 3.0}
    words = write_convnet(), write_images(), UNCHECKED
    built = build(*words, "precision=auto")
    assert (built.manifest.precision, built.manifest.candidates) == ("int8", timed)
    assert {path.name for path in built.directory.parent.iterdir()} == {
        built.directory.name,
        "latest-int8",
        "latest-auto",
    }
    assert build(*words, "precision=auto").steps == {}
    assert build("recipe=model", UNCHECKED, "precision=auto").manifest.candidates == {"fp16": 2.0}
    assert "than the FP16 engine, which takes 2.000 ms" in cli(*words, "precision=fp8").err


def test_auto_needs_a_gpu(cli):
    assert cli("recipe=demo", "precision=auto").refused("no GPU")


@pytest.fixture
def every_rewrite(monkeypatch):
    """Some are only for TensorRT-RTX 1.6, though any release builds them."""
    monkeypatch.setattr("builder.pipeline.useful_rewrites", lambda toolchain, rewrites: rewrites)


def write_network(shape, *lines):
    """A line `name source inputs outputs kernel stride pad` is a convolution with its SiLU."""
    nodes, weights = [], {}
    for seed, line in enumerate(lines):
        if "=" in line:
            nodes.append(line)
            continue
        name, source, *sizes = line.split()
        inputs, outputs, kernel, stride, pad = map(int, sizes)
        weights[f"w{name}"] = noise(
            outputs, inputs, kernel, kernel, seed=seed, scale=1.5 * inputs**-0.5 / kernel
        )
        weights[f"b{name}"] = noise(outputs, seed=seed, scale=0.3)
        nodes += [
            f"c{name} = Conv<strides={[stride] * 2}, pads={[pad] * 4}>({source}, w{name}, b{name})",
            f"s{name} = Sigmoid(c{name})",
            f"{name} = Mul(c{name}, s{name})",
        ]
    write_model(f"(float{shape} x) => (float[] y) {{ {' '.join(nodes)} }}", **weights)


def assert_as_the_original(built, shape):
    for scale in 0.01, 1, 100:
        x = noise(*shape, scale=scale)
        (wanted,) = runner("model.onnx")(x)
        assert_allclose(runner(built)(x)[0], wanted, atol=abs(wanted).max() * 2**-8)


def count(built, operator):
    return sum(node.op_type == operator for node in graph_of(built).node)


BYPASS, JOIN = "b x 8 4 1 1 0", ("j = Concat<axis=1>(t, b)", "y j 12 8 1 1 0")
RESIDUAL = "a x 8 8 1 1 0", "m a 8 8 1 1 0", "n m 8 8 3 1 1"


@pytest.mark.parametrize(
    ("lines", "concats"),
    [
        ((BYPASS, "a x 8 8 1 1 0", "t a 8 8 3 1 1", *JOIN), 0),
        ((BYPASS, *RESIDUAL, "r = Add(a, n)", "o r 8 8 3 1 1", "t = Add(r, o)", *JOIN), 0),
        ((BYPASS, *RESIDUAL, "t = Add(n, a)", *JOIN), 1),
        (("b x 8 4 3 1 1", *RESIDUAL, "t = Add(a, n)", *JOIN), 1),
        ((BYPASS, "a x 8 8 1 1 0", "n a 8 1 3 1 1", "t = Add(a, n)", *JOIN), 1),
        ((BYPASS, "t b 4 8 3 1 1", *JOIN), 1),
    ],
    ids=["plain", "residual", "swapped", "unlike bypass", "broadcast", "bypass read twice"],
)
def test_cheaper_concats_change_nothing(every_rewrite, lines, concats):
    write_network([1, 8, 5, 7], *lines)
    cheaper, plain = both_ways("concats")
    assert (count(cheaper, "Concat"), count(cheaper, "Reshape")) == (concats, 3 * concats)
    assert (count(plain, "Concat"), count(plain, "Reshape")) == (1, 0)
    assert_as_the_original(cheaper, (1, 8, 5, 7))


NARROW = "b a 16 32 3 2 1", "m b 32 32 3 1 1", "r = Add(b, m)", "y r 32 40 3 2 1"


@pytest.mark.parametrize(
    ("width", "lines", "grouped"),
    [
        (32, ("a x 3 16 6 2 2", *NARROW), True),
        (8, ("a x 3 16 7 2 3", *NARROW), True),
        (24, ("a x 3 16 2 2 0", *NARROW), True),
        (36, ("a x 3 16 3 2 1", *NARROW), False),
        (32, ("a x 3 16 3 2 0", *NARROW), False),
        (32, ("a x 3 16 3 2 1", "y a 16 8 3 2 1"), False),
        (
            32,
            (
                "a x 3 16 3 2 1",
                "g a 16 1 1 1 0",
                "h = Mul(a, g)",
                "b h 16 8 3 2 1",
                "y b 8 8 3 2 1",
            ),
            False,
        ),
    ],
)
def test_a_stem_on_grouped_pixels_changes_nothing(every_rewrite, width, lines, grouped):
    write_network([2, 3, 18, width], *lines)
    rewritten, plain = both_ways("stem", "batch=2")
    assert (count(rewritten, "Transpose"), count(plain, "Transpose")) == (grouped, 0)
    assert_as_the_original(rewritten, (2, 3, 18, width))


def test_a_pointwise_convolution_stays_one():
    lines = "a x 256 256 3 1 1", "j = Concat<axis=1>(a, x)", "y j 512 256 1 1 0"
    write_network([1, 256, 4, 4], *lines)
    kept, plain = both_ways("pointwise")
    assert sum(kept.manifest.engine_layers.values()) < sum(plain.manifest.engine_layers.values())
    assert_as_the_original(kept, (1, 256, 4, 4))
