"""UFF operations and registered inputs, on generated files, against NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from tests.support import build, graph_of, noise, precisions, runner, write_recipe, write_tensors
from tests.uff_files import Uff, write_large_uff

SAME = {"implicit_padding": "same"}


def uff_recipe(**keys):
    return write_recipe(model={"path": "model.uff"}, **{"precision": "fp32"} | keys)


def planar(x):
    return x.transpose(0, 3, 1, 2).copy()


def windows(x, size, stride=1, gap=1, same=True, fill=0.0):
    """[batch, row, column, channel, size, size]"""
    span = (size - 1) * gap + 1
    totals = [max((-(-n // stride) - 1) * stride + span - n, 0) * same for n in x.shape[1:3]]
    pads = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
    padded = np.pad(x, pads, constant_values=fill)
    return sliding_window_view(padded, (span, span), (1, 2))[:, ::stride, ::stride, :, ::gap, ::gap]


def convolved(x, kernel, **geometry):
    return np.einsum("nyxchw,hwck->nyxk", windows(x, len(kernel), **geometry), kernel)


def zero_padded(x):
    return np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])


def spread(x, kernel, stride):
    """A transposed convolution, uncropped, with a row and a column to spare."""
    size, (batch, rows, columns, _) = len(kernel), x.shape
    result = np.zeros((batch, rows * stride + size, columns * stride + size, kernel.shape[2]))
    for row, column in np.ndindex(size, size):
        result[:, row::stride, column::stride][:, :rows, :columns] += x @ kernel[row, column].T
    return result


def bilinear(x, axis, places):
    return np.apply_along_axis(lambda line: np.interp(places, range(len(line)), line), axis, x)


def layer_cases(uff, t, x):
    """Pairs of a node and its right answer. `t` is the node of `x`, [batch, 6, 8, 4]."""
    kernel, bias, matrix = noise(3, 3, 4, 2), noise(2), noise(192, 5, scale=0.1)
    yield uff.conv(t, kernel, strides=[2, 2]), convolved(x, kernel, stride=2)
    yield uff.conv(t, kernel, dilation=[2, 2]), convolved(x, kernel, gap=2)
    padded = uff("Conv", t, kernel, padding=[1, 1], strides=[2, 2])
    yield padded, convolved(zero_padded(x), kernel, stride=2, same=False)
    depthwise = np.einsum("nyxchw,hwcm->nyxcm", windows(x, 3), kernel).reshape(-1, 6, 8, 8)
    yield uff.conv(t, kernel, number_groups=4), depthwise
    gain = uff("Unary", bias**2 + 1, func="rsqrt")
    scaled = uff("Binary", gain, uff("Binary", uff.conv(t, kernel), bias, func="sub"), func="mul")
    yield scaled, (convolved(x, kernel) - bias) / np.sqrt(bias**2 + 1)
    yield uff("Binary", bias, uff.conv(t, kernel), func="sub"), bias - convolved(x, kernel)
    by_column = uff("Binary", uff.conv(t, kernel), noise(8, 1), func="add")
    yield by_column, convolved(x, kernel) + noise(8, 1)

    batch = uff("StridedSlice", uff("Shape", t), [0], [1], [1], shrink_axis_mask=1)
    back = noise(3, 3, 2, 4)
    for fields, rows, columns, crop in (SAME, 12, 16, 0), (SAME, 11, 15, 1), ({}, 14, 18, 0):
        shape = uff("Stack", batch, rows, columns, 2, axis=0)
        grown = uff("ConvTranspose", t, back, shape, strides=[2, 2], orders="N+C +KC", **fields)
        expected = spread(x, back, 2)[:, crop : crop + rows, crop : crop + columns]
        yield uff("Binary", grown, bias, func="mul"), expected * bias

    for func, summary in ("max", np.nanmax), ("avg", np.nanmean):
        pool = {"func": func, "kernel": [3, 3], "strides": [2, 2]}
        same = summary(windows(x, 3, 2, fill=np.nan), (4, 5))
        yield uff("Pool", t, **pool, **SAME), same
        zeros_count = summary(windows(zero_padded(x), 3, 2, same=False), (4, 5))
        yield uff("Pool", t, **pool, padding=[1, 1]), zeros_count
        fields = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding_u_str": "b'SAME'"}
        yield uff(f"_{func.title()}Pool", t, **fields), same

    flat, product = uff("Flatten", t), x.reshape(-1, 192) @ matrix
    yield uff("FullyConnected", flat, matrix, orders="NC CK"), product
    dense = uff("FullyConnected", flat, matrix.T, orders="NC KC")
    yield uff("Binary", dense, noise(5), func="mul"), product * noise(5)
    yield uff("_BatchMatMulV2", t, t, adj_x=False, adj_y=True), x @ x.swapaxes(2, 3)

    gamma, beta, mean, variance = np.abs(noise(4, 4))
    normalized = (x - mean) / np.sqrt(variance + 0.01) * gamma + beta
    for operation in "BatchNorm", "_FusedBatchNormV3":
        yield uff(operation, t, gamma, beta, mean, variance, epsilon=0.01), normalized
    squares = sliding_window_view(np.pad(x**2, [(0, 0)] * 3 + [(1, 1)]), 3, 3).sum(4)
    yield uff("LRN", t, window_size=1, alpha=0.3, beta=0.75, k=2.0), x / (2 + 0.3 * squares) ** 0.75

    yield uff("_ResizeNearest_TRT", t, scale_u_int=2), x.repeat(2, 1).repeat(2, 2)
    for fields, places in (
        ({}, lambda old, new: np.arange(new) * old / new),
        ({"align_corners": True}, lambda old, new: np.linspace(0, old - 1, new)),
        ({"half_pixel_centers": True}, lambda old, new: (np.arange(new) + 0.5) * old / new - 0.5),
    ):
        rows, columns = places(6, 10), places(8, 12)
        smooth = bilinear(bilinear(x, 1, rows), 2, columns)
        yield uff("_ResizeBilinear", t, [10, 12], **fields), smooth
        rows, columns = ((n + 0.5 * bool(fields)).astype(int) for n in (rows, columns))
        yield uff("_ResizeNearestNeighbor", t, [10, 12], **fields), x[:, rows][:, :, columns]


def arithmetic_cases(uff, t, x):
    small, inside = uff("Activation", t, func="sigmoid"), 1 / (1 + np.exp(-x))
    names = {"neg": "negative", "rsqrt": None} | {
        f: f"arc{f[1:]}" for f in "asin acos atan asinh atanh".split()
    }
    for func in [*names, *"exp log abs sqrt square sin cos tan sinh cosh ceil floor".split()]:
        expected = inside**-0.5 if func == "rsqrt" else getattr(np, names.get(func, func))(inside)
        yield uff("Unary", small, func=func), expected
    yield uff("Unary", uff("_AddV2", small, 2.0), func="acosh"), np.arccosh(inside + 2)
    for func, expected in {
        "relu6": x.clip(0, 6),
        "tanh": np.tanh(x),
        "elu": np.where(x > 0, x, np.expm1(x)),
        "selu": 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(x)),
        "softsign": x / (1 + abs(x)),
        "softplus": np.logaddexp(x, 0),
    }.items():
        yield uff("Activation", t, func=func), expected
    other = noise(8, 4)
    for func, apply in {"min": np.minimum, "max": np.maximum, "pow": np.power}.items():
        yield uff("Binary", small, other, func=func), apply(inside, other)
    yield uff("Binary", other, small, func="div"), other / inside
    yield uff("LeakyRelu", t, alpha=0.1), np.maximum(x, 0.1 * x)
    yield uff("_LReLU_TRT", t, negSlope_u_float=0.3), np.maximum(x, 0.3 * x)
    yield uff("_Clip_TRT", t, clipMin_u_int=0, clipMax_u_float=0.5), x.clip(0, 0.5)
    yield uff("Softmax", t, axis=0), np.exp(x) / np.exp(x).sum(3, keepdims=True)
    for func in "sum", "prod", "max", "min", "mean":
        yield uff("Reduce", t, func=func, axes=[1]), getattr(x, func)(1)
    yield uff("Reduce", t, func="mean", axes=[1, -2], keepdims=True), x.mean((1, 2), keepdims=True)
    yield uff("ArgMax", t, axis=3), x.argmax(3)
    yield uff("_Cast", uff("ArgMin", t, axis=1), DstT=np.dtype("float32")), x.argmin(1)
    yield uff("Identity", t, uff("_Assert")), x


def movement_cases(uff, t, x):
    yield uff("Concat", t, t, axis=-1), np.concatenate([x, x], 3)
    yield uff("Concat", t, uff("Reshape", t, [-1, 6, 8, 4]), axis=1), np.concatenate([x, x], 1)
    yield uff("Stack", t, t, axis=2), np.stack([x, x], 2)
    yield uff("Reshape", t, [0, -1, 2]), x.reshape(len(x), -1, 2)
    turned = uff("Transpose", t, permutation=[0, 2, 3, 1])
    yield turned, x.transpose(0, 2, 3, 1)
    yield uff("Reshape", uff("Flatten", t), uff("Shape", turned)), x.reshape(-1, 8, 4, 6)
    for axis in range(1, 5):
        yield uff("ExpandDims", t, axis=axis), np.expand_dims(x, axis)
    yield uff("Squeeze", uff("ExpandDims", t, axis=-2), axes=[]), x
    amounts = [[0, 0], [1, 2], [0, 3], [1, 0]]
    yield uff("Pad", t, amounts), np.pad(x, amounts)
    masks = {"begin_mask": 0b0101, "end_mask": 0b0101, "shrink_axis_mask": 0b0010}
    sliced = uff("StridedSlice", t, [0, -1, 0, 1], [0, 0, 0, 3], [1, 1, -2, 1], **masks)
    yield sliced, x[:, -1, ::-2, 1:3]
    yield uff("_Slice", t, [0, 1, 2, 0], [-1, 3, -1, 2]), x[:, 1:4, 2:, :2]
    for indices in 2, [3, 0], [[1, 2], [0, 0]]:
        yield uff("GatherV2", t, indices, axis=3), x.take(indices, 3)
    table = noise(4, 2)
    yield uff("Gather", table, uff("ArgMax", t, axis=3)), table[x.argmax(3)]
    line = uff("ExpandDims", uff("Reduce", t, func="max", axes=[1]), axis=1)
    along = uff("Squeeze", uff.conv(line, uff("ExpandDims", noise(1, 4, 3), axis=0)), axes=[1])
    yield along, x.max(1) @ noise(1, 4, 3)[0]
    joined = uff("_FlattenConcat_TRT", t, uff("Reshape", t, [0, -1]))
    yield joined, np.hstack([v.reshape(len(x), -1, 1, 1) for v in (planar(x), x)])


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("cases", [layer_cases, arithmetic_cases, movement_cases])
def test_operations_mean_what_they_did_in_tensorflow(cases, layout):
    uff, x, mix = Uff(), noise(3, 6, 8, 4), noise(1, 1, 4, 4, scale=0.5)
    start = uff.conv(uff.input(-1, 6, 8, 4), mix)
    expected = dict(cases(uff, start, x @ mix[0, 0]))
    uff.save(*expected)
    batch = [1, 2, 3] if layout == "nchw" else 3
    built = build(uff_recipe(inputs=[{"layout": layout}], batch=batch))
    assert [spec.name for spec in built.manifest.tensors.outputs] == list(expected)
    results = runner(built)(planar(x) if layout == "nchw" else x)
    for found, (name, wanted) in zip(results, expected.items(), strict=True):
        assert found.shape == wanted.shape, name
        assert found.dtype in (np.float32, np.int32), name
        assert_allclose(found, wanted, atol=2e-5, rtol=1e-4, err_msg=name)


KERNEL = noise(3, 3, 3, 2)


def write_strided(*declared):
    uff = Uff()
    centred = uff("Binary", uff.input(*declared), 0.0, func="sub")
    uff.save(uff.conv(centred, KERNEL, strides=[2, 2], id="y"))


@pytest.mark.parametrize(
    ("declared", "entry", "batch", "buffer"),
    [
        ([-1, 10, 12, 3], {}, None, (1, 3, 10, 12)),
        ([1, 3, 10, 12], {}, None, (1, 3, 10, 12)),
        ([], {"shape": [3, 10, 12]}, None, (1, 3, 10, 12)),
        ([1, 10, 12], {"shape": [3, 10, 12]}, [1, 4, 4], (4, 3, 10, 12)),
        ([-1, 10, 12, 3], {"shape": [10, 12, 3], "layout": "nhwc"}, 2, (2, 10, 12, 3)),
        ([-1, 10, 12, 3], {"shape": [10, 12, 3]}, None, (1, 10, 12, 3)),
        ([-1, 10, 12, 3], {"shape": [2, 3, 7, 9]}, None, (2, 3, 7, 9)),
        ([8, 10, 12, 3], {"shape": [2, 3, 10, 12], "layout": "nhwc"}, None, (2, 10, 12, 3)),
        ([], {"shape": [1, 4, 9, 3], "layout": "nhwc"}, None, (1, 4, 9, 3)),
        ([], {"shape": [3, [5, 8, 11], [5, 8, 12]]}, None, (1, 3, 11, 12)),
    ],
    ids=str,
)
def test_inputs_are_registered_as_they_were(declared, entry, batch, buffer):
    write_strided(*declared)
    built = build(uff_recipe(inputs=[entry], batch=batch))
    (spec,), x = built.manifest.tensors.inputs, noise(*buffer)
    assert (spec.name, spec.max, spec.layout) == ("x", buffer, "nchw" if buffer[1] == 3 else "nhwc")
    expected = convolved(x.transpose(0, 2, 3, 1) if spec.layout == "nchw" else x, KERNEL, stride=2)
    assert_allclose(runner(built)(x)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("declared", "shape", "buffer"),
    [
        ([-1, 12], [12, 1, 1], (1, 12, 1, 1)),
        ([], [1, 1, 12], (1, 1, 1, 12)),
        ([-1, 4, 3], [2, 4, 3], (2, 4, 3)),
        ([-1, 4, 3], [4, 3, 1], (1, 4, 3, 1)),
        ([2, 12], [5, 12], (5, 12)),
    ],
    ids=str,
)
def test_vectors_and_sequences_keep_their_order(declared, shape, buffer):
    uff, matrix, x = Uff(), noise(12, 2), noise(*buffer)
    rows = uff("Reshape", uff.input(*declared), [declared[0] if declared else -1, 12])
    uff.save(uff("FullyConnected", rows, matrix, orders="NC CK"))
    built = build(uff_recipe(inputs=[{"shape": shape}]))
    assert built.manifest.tensors.inputs[0].opt == buffer
    assert_allclose(runner(built)(x)[0], x.reshape(-1, 12) @ matrix, atol=1e-5)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("transposes", [False, True])
def test_a_channels_first_graph_takes_either_buffer(layout, transposes):
    uff, x = Uff(), noise(1, 10, 12, 3)
    start = uff.input(-1, 10, 12, 3) if transposes else uff.input(-1, 3, 10, 12)
    start = uff("Transpose", start, permutation=[0, 3, 1, 2]) if transposes else start
    uff.save(uff("Binary", uff.conv(start, KERNEL, orders="NC+ +CK"), noise(2, 1, 1), func="add"))
    built = build(uff_recipe(inputs=[{"layout": layout}]))
    (found,) = runner(built)(planar(x) if layout == "nchw" else x)
    assert_allclose(found, planar(convolved(x, KERNEL)) + noise(2, 1, 1), atol=1e-5)
    assert layout == "nhwc" or [node.op_type for node in graph_of(built).node] == ["Conv"]


def test_several_inputs_and_inner_outputs_are_named_by_recipe_or_metadata():
    uff = Uff()
    picture, ids = (
        uff.input(-1, 4, 6, 3, id="image", dtype="uint8"),
        uff.input(-1, 2, id="ids", dtype="int32"),
    )
    inner = uff.conv(uff("_Cast", picture, DstT=np.dtype("float32")), KERNEL, id="inner")
    uff.save(uff("_Unknown", inner), uff("Gather", noise(5, 2), ids, id="words"))
    inputs = [{"name": "image", "shape": [3, 4, 6]}, {"name": "ids", "shape": [2, 2]}]
    named = build(uff_recipe(inputs=inputs, outputs=["MarkOutput_1", "inner"])).manifest.tensors
    names = {"input_names": ["image", "ids"], "output_names": ["words", "inner"]}
    Path("model.metadata").write_text(json.dumps(names))
    assert build(uff_recipe(batch=2)).manifest.tensors == named
    assert [str(spec) for spec in named.inputs + named.outputs] == [
        "image float32 [2, 3, 4, 6]",
        "ids int32 [2, 2]",
        "words float32 [2, 2, 2]",
        "inner float32 [2, 4, 6, 2]",
    ]


def test_convolutions_have_no_transposes_between_them_and_take_int8_and_any_batch():
    uff = Uff()
    stem = uff.block(uff.input(-1, 16, 16, 3), 3, 3, 32)
    padded = uff("Pad", stem, [[0, 0], [0, 1], [1, 0], [0, 0]])
    pooled = uff("Pool", padded, func="max", kernel=[2, 2])
    joined = uff("Concat", uff("_AddV2", uff.block(pooled, 3, 32, 32), stem), stem, axis=3)
    gate = uff("Reduce", joined, func="mean", axes=[1, 2], keepdims=True)
    uff.save(uff.block(uff("Binary", joined, gate, func="mul"), 1, 64, 32, id="last"))
    recipe = uff_recipe(batch=[1, 4, 4], precision="int8", layers={"fp16": ["last"]})
    built = build(recipe, write_tensors(3, 16, 16))
    operators = [node.op_type for node in graph_of(built).node]
    assert (operators.count("Transpose"), operators.count("Add")) == (1, 1)
    assert list(precisions(built).values())[1:] == ["int8", "fp16"]
    assert runner(built)(noise(3, 3, 16, 16))[0].shape == (3, 16, 16, 32)


@pytest.mark.parametrize(
    ("recipe", "name", "outputs"),
    [
        ("lenet_mnist", "in", ["out"]),
        ("donkeycar", "img_in", ["angle", "throttle"]),
        ("resnet50_uff", "input", ["GPU_0/tower_0/Softmax"]),
        ("openpose", "image", ["outputs/conf", "outputs/paf"]),
    ],
)
def test_the_shipped_recipes_build_models_of_their_outline(recipe, name, outputs):
    uff = Uff()
    x = uff.block(uff.input(id=name), 3, 1 if recipe == "lenet_mnist" else 3, 4, strides=[4, 4])
    uff.save(*(uff.conv(x, noise(1, 1, 4, 2), id=output) for output in outputs))
    built = build(f"recipe={recipe}", "model.path=model.uff")
    assert [spec.name for spec in built.manifest.tensors.outputs] == outputs


def test_the_benchmarks_file_has_the_size_asked_for_and_builds():
    assert write_large_uff("model.uff", 5).stat().st_size == pytest.approx(5e6, rel=0.1)
    assert len(precisions(build(uff_recipe(), "validation.enabled=false"))) == 3
