import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import create_tinted_images
from hypothesis import given
from hypothesis import strategies as st

import data_utils
from data_utils import recordio
from data_utils.images import encode

MAGIC = bytes.fromhex("0a23d7ce")


def test_record_is_split_at_embedded_magic_number():
    with recordio.RecordWriter("a.rec") as writer:
        writer.write(7, b"abcd" + MAGIC + b"efgh" + MAGIC + b"ijk")
        writer.write(3, b"plain")
    parts = [b"\4\0\0\x20abcd", b"\4\0\0\x40efgh", b"\3\0\0\x60ijk\0", b"\5\0\0\0plain\0\0\0"]
    assert Path("a.rec").read_bytes() == b"".join(MAGIC + part for part in parts)
    assert Path("a.idx").read_text() == "7\t0\n3\t36\n"


@given(st.lists(st.lists(st.binary(max_size=9) | st.just(MAGIC)).map(b"".join), max_size=5))
def test_arbitrary_bytes_round_trip(records):
    path = Path(tempfile.mkdtemp(dir="."), "a.rec")
    with recordio.RecordWriter(path) as writer:
        for key, record in enumerate(records):
            writer.write(10 - key, record)
    assert dict(recordio.RecordFile(path)) == {10 - key: r for key, r in enumerate(records)}
    path.with_suffix(".idx").unlink()
    assert list(recordio.RecordFile(path).values()) == records


def test_image_batches_support_cropping_and_multiple_labels():
    images, _ = create_tinted_images(7)
    with recordio.RecordWriter("a.rec") as writer:
        for key, image in enumerate(images):
            writer.write(key, recordio.pack(key, [key, key / 2], encode(image[..., 0])))
    first, last = recordio.image_batches("a.rec", 4, (1, 28, 30))
    assert (first["image"] == images[:4, 2:30, 1:31, :1]).all()
    assert last["label"].tolist() == [[4, 2], [5, 2.5], [6, 3]]
    (mixed,) = recordio.image_batches("a.rec", 7, (3, 40, 40), shuffle=True, seed=1)
    assert mixed["image"].shape == (7, 40, 40, 3)
    assert mixed["key"].tolist() != sorted(mixed["key"]) == list(range(7))
    assert (mixed["label"][:, 0] == mixed["key"]).all()


def test_windows_list_file_loads_as_dataset():
    images, _ = create_tinted_images(2)
    for name, image in zip(["dog/a b.png", "cat/c.png"], images, strict=True):
        Path(name).parent.mkdir()
        Path(name).write_bytes(encode(image))
    Path("train.lst").write_bytes(b"\xef\xbb\xbf5\t0.000000\tdog\\a b.png\r\n\r\n9\t1\tcat\\c.png")
    data = data_utils.load("train.lst")
    assert data.class_names == ("dog", "cat")
    assert np.array_equal(data.train["image"], images)
    Path("val.lst").write_text("1\t0\tcat/c.png")
    with pytest.raises(data_utils.DataError, match="give cat different labels"):
        data_utils.load("train.lst")
