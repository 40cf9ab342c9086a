"""SSD's priors, decode and NMS: as UFF's plugins, and as a recipe's head."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from builder.graph.ssd import prior_boxes
from builder.recipe.priors import Priors
from tests.support import build, noise, overlap, runner, write_model, write_recipe
from tests.uff_files import Uff

VARIANCES = [0.1, 0.15, 0.2, 0.25]
SMALL = Priors(aspect_ratios=(1, 2, 0.5), feature_maps=((3, 4), 2))
PRIORS = np.concatenate(prior_boxes(SMALL))
CLASSES = 4
USUAL = {
    "numClasses": CLASSES,
    "topK": 60,
    "keepTopK": 40,
    "confidenceThreshold": 0.7,
    "nmsThreshold": 0.3,
    "confSigmoid": 1,
    "backgroundLabelId": 0,
    "shareLocation": 1,
    "isNormalized": 1,
    "varianceEncodedInTarget": 0,
    "codeType": 3,
}


def test_the_usual_priors_are_those_of_ssd_mobilenet():
    boxes = np.concatenate(prior_boxes(Priors(feature_maps=(19, 10, 5, 3, 2, 1))))
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    assert len(boxes) == 1917
    assert_allclose(centres[[0, 2, 3, 57]] * 38, [[1, 1], [1, 1], [3, 1], [1, 3]])
    wide = [0.2 * 2**0.5, 0.2 / 2**0.5]
    assert_allclose(sizes[:3], [[0.1, 0.1], wide, wide[::-1]])
    assert_allclose(sizes[[1083, 1088, 1916], 0], [0.35, (0.35 * 0.5) ** 0.5, 0.95**0.5])


def decoded(offsets, priors, variances, code):
    centre, size = (priors[:, :2] + priors[:, 2:]) / 2, priors[:, 2:] - priors[:, :2]
    steps = (offsets[:, [1, 0, 3, 2]] if code == 3 else offsets) * variances
    if code in (0, 2):
        return priors + steps * (np.tile(size, 2) if code else 1)
    centre, size = centre + steps[:, :2] * size, size * np.exp(steps[:, 2:])
    return np.hstack([centre - size / 2, centre + size / 2])


def plugin_rows(image, offsets, logits, settings):
    """NMS_TRT, a class at a time."""
    scores = 1 / (1 + np.exp(-logits)) if settings["confSigmoid"] else logits
    variances = 1 if settings["varianceEncodedInTarget"] else VARIANCES
    rows = []
    for kind in set(range(CLASSES)) - {settings["backgroundLabelId"]}:
        own = offsets[:, 0 if settings["shareLocation"] else kind]
        boxes, kept = decoded(own, PRIORS, variances, settings["codeType"]), []
        measured = boxes + ([0] * 4 if settings["isNormalized"] else [0, 0, 1, 1])
        for row in np.argsort(-scores[:, kind])[: settings["topK"]]:
            free = all(
                overlap(measured[row], measured[k]) <= settings["nmsThreshold"] for k in kept
            )
            if free and scores[row, kind] > settings["confidenceThreshold"]:
                kept.append(row)
        rows += [[image, kind, scores[row, kind], *boxes[row].clip(0, 1)] for row in kept]
    rows = sorted(rows, key=lambda row: -row[2])[: settings["keepTopK"]]
    return rows + [[image, -1, 0, 0, 0, 0, 0]] * (settings["keepTopK"] - len(rows)), len(rows)


def write_tail(settings, tiled=False, maps=(3, 4, 2, 2)):
    uff, shared = Uff(), 1 if settings["shareLocation"] else CLASSES
    offsets = uff.input(-1, len(PRIORS) * shared * 4, id="offsets")
    logits = uff.input(-1, len(PRIORS) * CLASSES, id="logits")
    if tiled:
        planes = np.stack(np.broadcast_arrays(PRIORS, VARIANCES)).reshape(1, 2, -1, 1)
        priors = uff("_BatchTilePlugin_TRT", logits, planes)
    else:
        anchors = {"aspectRatios_u_flist": [1.0, 2.0, 0.5], "variance_u_flist": VARIANCES}
        anchors |= {"numLayers_u_int": 2, "featureMapShapes_u_ilist": list(maps)}
        priors = uff("Concat", uff("_GridAnchorRect_TRT", "dummy", **anchors), axis=2)
    fields = {f"{key}_u_{type(value).__name__}": value for key, value in settings.items()}
    inputs = uff("_FlattenConcat_TRT", logits), uff("_FlattenConcat_TRT", offsets), priors
    uff.save(uff("_NMS_TRT", *inputs, id="NMS", inputOrder_u_ilist=[1, 0, 2], **fields))
    return write_recipe(model={"path": "model.uff"}, outputs=["NMS", "NMS_1"], batch=[1, 3, 3])


@pytest.mark.parametrize(
    ("changes", "tiled"),
    [
        ({}, False),
        ({"topK": 12, "keepTopK": 12, "nmsThreshold": 0.01, "backgroundLabelId": 2}, False),
        ({"codeType": 1, "backgroundLabelId": -1, "confSigmoid": 0}, True),
        ({"codeType": 0, "isNormalized": 0, "nmsThreshold": 0.6}, False),
        ({"codeType": 2, "varianceEncodedInTarget": 1}, False),
        ({"shareLocation": 0, "topK": 12, "keepTopK": 12, "nmsThreshold": 0.01}, False),
    ],
    ids=str,
)
def test_the_nms_plugin_gives_the_plugins_rows(changes, tiled):
    settings = USUAL | changes
    offsets = noise(3, len(PRIORS), 1 if settings["shareLocation"] else CLASSES, 4, scale=0.1)
    logits = noise(3, len(PRIORS), CLASSES) - np.float32([0, 1, 9])[:, None, None]
    built = build(write_tail(settings, tiled))
    rows, counts = runner(built)(offsets.reshape(3, -1), logits.reshape(3, -1))
    expected = [plugin_rows(image, offsets[image], logits[image], settings) for image in range(3)]
    assert [spec.name for spec in built.manifest.tensors.outputs] == ["NMS", "NMS_1"]
    assert (counts.dtype, counts.shape) == (np.int32, (3, 1, 1, 1))
    assert counts.ravel().tolist() == [count for _, count in expected]
    assert counts[0] > counts[2] == 0
    assert_allclose(rows, [[image_rows] for image_rows, _ in expected], atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "maps", "words"),
    [
        ({"numClasses": 5}, (3, 4, 2, 2), ["52 priors and 5 classes", "inputOrder"]),
        ({"topK": 10}, (3, 4, 2, 2), ["keepTopK 40, topK 10"]),
        ({"codeType": 9}, (3, 4, 2, 2), ["codeType"]),
        ({}, (3, 4), ["2 featureMapShapes for 2 layers"]),
        ({}, (10**6, 10**6, 1, 1), ["describes no anchors", "1000000 priors"]),
    ],
)
def test_plugins_that_do_not_fit_are_refused(cli, changes, maps, words):
    assert cli(write_tail(USUAL | changes, maps=maps)).refused(*words)


def write_predictor(count, **priors):
    """A model of a 48x64 picture whose outputs are given, but for the picture's mean."""
    offsets, logits = noise(1, count, 1, 4), noise(1, count, 3)
    write_model(
        f"""(float[N,3,48,64] x) => (float[N,{count},3] logits, float[N,{count},1,4] offsets) {{
            mean = ReduceMean<axes=[1,2,3]>(x)
            offsets = Add(mean, given_offsets)
            flat = Squeeze(mean, last)
            logits = Add(flat, given_logits)
        }}""",
        given_offsets=offsets,
        given_logits=logits,
        last=[3],
    )
    head = {"type": "ssd", "classes": ["cat", "dog"], "priors": priors or None}
    return write_recipe(head=head), offsets[0, :, 0], logits[0]


def test_the_head_decodes_to_pixels_without_the_background():
    priors = {"feature_maps": [[3, 4], 1], "sizes": [0.25, 0.5], "aspect_ratios": [4]}
    recipe, offsets, logits = write_predictor(
        26, reduce_first=False, activation="softmax", **priors
    )
    boxes, scores = runner(build(recipe, "head.format=boxes"))(np.zeros((1, 3, 48, 64), "float32"))
    # Sizes are fractions of the shorter side: 12 pixels, then 24, and the whole 48 past the last.
    cells = [(x, y, 12) for y in (8, 24, 40) for x in (8, 24, 40, 56)] + [(32, 24, 24)]
    corners = [
        (x - across, y - down, x + across, y + down)
        for x, y, size in cells
        for across, down in ((size, size / 4), (size / 2**0.5,) * 2)
    ]
    assert_allclose(boxes[0], decoded(offsets, np.array(corners), Priors().variances, 3), atol=1e-4)
    assert_allclose(scores[0], (np.exp(logits) / np.exp(logits).sum(1)[:, None])[:, 1:], atol=1e-6)


def test_the_head_finds_the_usual_feature_maps_by_itself():
    recipe, _, logits = write_predictor(3 * 12 + 6 * (4 + 1 + 1 + 1 + 1))
    count, _, scores, classes = runner(build(recipe, "batch=2"))(
        np.zeros((2, 3, 48, 64), "float32")
    )
    assert count.min() > 1
    assert_allclose(scores[:, 0], 1 / (1 + np.exp(-logits[:, 1:].max())), atol=1e-6)
    assert classes[0, 0] == logits[:, 1:].max(0).argmax()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("head.classes=3", ["2 classes would fit"]),
        ("head.priors.feature_maps=[3,2]", ["51 priors on feature maps 3x3, 2x2", "has 84"]),
        ("outputs=[logits]", ["two outputs", "concat_1"]),
        ("head.priors.feature_maps=[0]", ["head.priors.feature_maps is [0]"]),
        ("head.priors.feature_maps=[100000]", ["1000000 priors"]),
        ("head.priors.sizes=[0.9,0.2]", ["head.priors.sizes", "rising"]),
        ("head.priors.sizes=[0.1,0.2,0.3]", ["head.priors.sizes", "each feature map"]),
        ("head.priors.aspect_ratios=[1,2]", ["3 to 64 numbers"]),
        ("head.priors.variances=[1,1,0,1]", ["four numbers above 0"]),
    ],
)
def test_a_head_that_does_not_fit_is_refused(cli, override, words):
    assert cli(write_predictor(84)[0], override).refused(*words)
