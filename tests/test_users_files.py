"""Pictures as cameras and editors save them."""

import io
from pathlib import Path

import numpy as np
import pytest

from builder.data.images import decode_image
from builder.data.labels import Labels, read_labels
from builder.data.samples import Sample, Samples
from builder.data.scenes import generate_scene
from builder.errors import InputError
from tests.support import build, finish, start, write_convnet

Image = pytest.importorskip("PIL.Image")

BGR = generate_scene(0, 40, 60).pixels
PICTURE = Image.fromarray(BGR[..., ::-1])


def saved(picture, form="PNG", **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(
        PICTURE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=100, subsampling=0
    )


GREY = np.repeat(BGR[..., :1], 3, 2)
FORMS = {
    "alpha": (saved(PICTURE.convert("RGBA")), BGR),
    "grey": (saved(Image.fromarray(BGR[..., 0])), GREY),
    "16-bit": (saved(Image.fromarray(BGR[..., 0].astype(np.uint16) * 257)), GREY),
    "exif": (sideways(), BGR),
    "webp": (saved(PICTURE, "WEBP", lossless=True), BGR),
    "tiff": (saved(PICTURE, "TIFF"), BGR),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_reads_as_it_looks(form):
    content, expected = FORMS[form]
    assert abs(decode_image(content, form).astype(int) - expected).max() <= 4


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "corrupt"),
        (saved(PICTURE)[:300], "corrupt"),
        (saved(PICTURE, "JPEG")[:900], "corrupt"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=["empty", "png", "jpeg", "lfs"],
)
def test_an_unusable_picture_is_named(cli, content, word):
    Path("bad.jpg").write_bytes(content)
    assert cli(write_convnet(), "precision=int8", "calibrator.data=bad.jpg").refused(
        "bad.jpg", word
    )


def test_a_picture_past_the_limit_is_refused_unread():
    Path("bomb.png").write_bytes(saved(Image.new("1", (12000, 12000))))
    run = finish(start(write_convnet(), "precision=int8", "calibrator.data=bomb.png"))
    assert run.refused("bomb.png", "pixels, the limit")


def test_a_file_of_class_names_as_windows_saves_it():
    Path("names.txt").write_bytes("\ufeffdisque\r\n carré \r\ntriangle\r\n\r\n".encode())
    built = build("recipe=demo", "head.classes=names.txt", "validation.enabled=false")
    assert built.manifest.head.classes == ("disque", "carré", "triangle")


def classes_in(text):
    Path("labels.csv").write_text(text)
    samples = Samples((Sample("", "one/a b.jpg"), Sample("", "two/\u00e9.png")))
    return [truth.class_index for truth in read_labels(Labels(Path("labels.csv"), ""), samples)]


@pytest.mark.parametrize(
    "text",
    [
        "a b.jpg,3\n\u00e9.png,7\n",
        "picture\tanswer\na b.jpg\t3\ne\u0301.png\t7\n\n",
        "\ufeffLabel;File\r\n3;a b.jpg\r\n7;\u00e9.png\r\n;\r\n",
        "a b.jpg,3,target\n\u00e9.png,7,label\n",
        "file,class,name\na b.jpg,3,cat\n\u00e9.png,7,crane; bird\n",
        'a.jpg 1\n"a b.jpg" 3\n\u00e9.png 7\n',
        "My labels\n\n,file,class\n0,a b.jpg,3.0\n1,\u00e9.png,7.0\n",
    ],
)
def test_class_labels_as_spreadsheets_save_them(text):
    assert classes_in(text) == [3, 7]


def test_a_class_label_that_is_no_index_is_named_by_line():
    with pytest.raises(InputError, match=r"Line 3 of labels\.csv is 'b\.png,cat'"):
        classes_in("file,class\na b.jpg,3\nb.png,cat\n")
