import io
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import REAL_DATA, ROOT, create_image_set, create_tinted_images, run_cli, write_npz
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import data_utils
from data_utils import CIFAR10_CLASSES, DataError, cache, load, load_CIFAR10
from data_utils.formats import WRITERS


def saved(kind, data=None):
    path = Path("set.npz" if kind == "npz" else "set")
    data_utils.save(data or create_image_set(), path, kind)
    return path


def pairs(split):
    return [(x.tobytes(), y) for x, y in zip(split["image"], split["label"], strict=True)]


def put(path, image=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (32, 32))).save(path, **options)


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_round_trips(kind):
    data = create_image_set(("zebra", "=café", "猫"))
    loaded = load(saved(kind, data))
    assert (loaded.format, loaded.class_names) == (kind, data.class_names)
    order = sorted if kind == "folders" else list
    for name, split in data.splits().items():
        assert order(pairs(loaded.splits()[name])) == order(pairs(split))
    assert loaded.train["image"].dtype == np.uint8
    with pytest.raises(DataError, match="already exists"):
        saved(kind)


def test_binary_layout_is_label_then_colour_planes():
    Path("parent/cifar-10-batches-bin").mkdir(parents=True)
    record = bytes([6]) + bytes([1]) * 1024 + bytes([2]) * 1023 + bytes([9]) + bytes([3]) * 1024
    for name in ("data_batch_1", "data_batch_2", "test_batch"):
        Path(f"parent/cifar-10-batches-bin/{name}.bin").write_bytes(record)
    shutil.make_archive("all", "gztar", "parent")
    for path in ("parent", "parent/cifar-10-batches-bin", "all.tar.gz"):
        x_train, y_train, x_test, _ = load_CIFAR10(path)
        assert (x_train.shape, x_train.dtype, len(x_test)) == ((2, 32, 32, 3), np.float64, 1)
        assert x_train[0, 0, 0].tolist() == [1, 2, 3]
        assert x_train[1, 31, 31].tolist() == [1, 9, 3]
        assert y_train.tolist() == [6, 6]


def test_batch_files_are_read_in_numeric_order():
    Path("set").mkdir()
    for number in range(1, 12):
        Path(f"set/data_batch_{number}.bin").write_bytes(bytes([0]) + bytes([number]) * 3072)
    assert load("set").train["image"][:, 0, 0, 0].tolist() == list(range(1, 12))
    os.remove("set/data_batch_4.bin")
    with pytest.raises(DataError, match="data_batch_4.bin is missing"):
        load("set")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_is_read(protocol):
    pixels = np.arange(2 * 3072).astype(np.uint8).reshape(2, -1)
    fields = {b"data": pixels, b"labels": [np.int64(3), 9]}
    Path("data_batch_1").write_bytes(pickle.dumps(fields, protocol))
    train = load(".").train
    assert train["label"].tolist() == [3, 9]
    assert (train["image"].transpose(0, 3, 1, 2).reshape(2, -1) == pixels).all()


def test_pickle_cannot_execute_code():
    Path("data_batch_1").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    with pytest.raises(DataError, match="data_batch_1.*os.mkdir"):
        load(".")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_batch_1.bin", bytes(5000), "truncated"),
        ("data_batch_1.bin", b"", "truncated"),
        ("data_batch_1.bin", bytes([10]) * 3073, "out of range"),
        ("train.bin", bytes(3075), "truncated"),
        ("data_batch_1", pickle.dumps({"fine_labels": []}), "cannot be read"),
        ("set.zip", b"PK", "cannot be read"),
        ("train-images-idx3-ubyte", b"", "no training images with labels"),
        ("data_batch_1", pickle.dumps({"data": np.zeros(9)})[:-20], "cannot be read"),
        ("train.rec", struct.pack("<II", 0xCED7230A, 2**29 - 1), "claims"),
        ("train.parquet", b"PAR1", "cannot be read"),
        ("set.npz", b"PK", "cannot be read"),
        ("set.tar.gz", b"\x1f\x8b", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_invalid_file(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(DataError, match=f"(?s){name}.*{message}|{message}.*{name}"):
        load(".")


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "a/../../out", "C:\\out", "link"])
def test_archive_path_traversal_is_rejected(name):
    entry = tarfile.TarInfo(name)
    if name == "link":
        entry.type, entry.linkname = tarfile.SYMTYPE, ".."
    with tarfile.open("set.tar.gz", "w:gz") as tar:
        tar.addfile(entry, io.BytesIO())
    with pytest.raises(DataError, match="set.tar.gz.*points outside"):
        load("set.tar.gz")


def test_oversized_header_dimensions_are_rejected():
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 32, 32, 3)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(write_npz("set.npz", x_train=None), "a") as bundle:
        bundle.writestr("x_train.npy", header.getvalue())
    with pytest.raises(DataError, match="set.npz.*claims"):
        load("set.npz")

    put("set/train/a/huge.png")
    content = bytearray(Path("set/train/a/huge.png").read_bytes())
    content[16:24] = struct.pack(">II", 60000, 60000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("set/train/a/huge.png").write_bytes(content)
    with pytest.raises(DataError, match="huge.png.*exceeds"):
        load("set")


@pytest.mark.parametrize("kind", ["cifar-binary", "cifar-python", "npz", "recordio", "parquet"])
def test_corrupt_file_yields_data_or_data_error(kind):
    path = saved(kind, create_image_set(train=3, test=3))
    victim = path if path.is_file() else max(path.iterdir(), key=os.path.getsize)
    whole = victim.read_bytes()

    @given(st.integers(1, len(whole) - 1), st.booleans())
    def check(place, cut):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        victim.write_bytes(whole[:place] if cut else flipped)
        try:
            assert load(path).train["image"].shape[1:] == (32, 32, 3)
        except DataError as error:
            assert str(path) in str(error)

    check()


def test_image_modes_and_exif_orientation_are_normalized():
    left_white = Image.new("L", (64, 48))
    left_white.paste(255, (0, 0, 32, 48))
    turned = Image.Exif()
    turned[0x0112] = 6  # shown a quarter turn clockwise
    put("set/Train/a/1-grey.PNG", Image.new("L", (5, 9), 70))
    put("set/Train/a/2-palette.png", Image.new("RGB", (32, 32), (255, 0, 0)).convert("P"))
    put("set/Train/a/3-alpha.png", Image.new("RGBA", (32, 32), (9, 9, 9, 0)))
    put("set/Train/a/4-deep.png", Image.fromarray(np.full((32, 32), 100 * 257, np.uint16)))
    put("set/Train/e\u0301/5-turned.JPG", left_white, exif=turned)
    put("set/val/\u00e9/1.png")
    for stray in (".DS_Store", "._1-grey.PNG", "Thumbs.db"):
        Path("set/Train/a", stray).write_text("junk")
    data = load("set")
    images = data.train["image"]
    assert images[:4, 9, 9].tolist() == [[70] * 3, [255, 0, 0], [255] * 3, [100] * 3]
    assert images[4, :12].min() > 245
    assert images[4, 20:].max() < 10
    assert data.class_names == ("a", "é")
    assert data.test["label"].tolist() == [1]  # class a has no test folder


def test_unusable_files_in_class_directories_are_reported():
    path = saved("folders")
    (path / "train/red/notes.txt").write_text("")
    assert "notes.txt" in run_cli("data", "info", path).stderr
    put(path / "test/purple/1.png")
    with pytest.raises(DataError, match="purple"):
        load(path)
    shutil.rmtree(path / "test")
    (path / "train/red/broken.png").write_text("not an image")
    with pytest.raises(DataError, match="broken.png"):
        load(path)


def test_cache_is_reused_until_file_changes(monkeypatch):
    path = saved("folders")
    first = load(path).fingerprint
    with monkeypatch.context() as patch:
        patch.setattr(cache, "decode_all", None)
        assert load(path).fingerprint == first
    victim = next((path / "train/red").iterdir())
    times = victim.stat()
    put(victim)
    os.utime(victim, ns=(times.st_atime_ns, times.st_mtime_ns))
    second = load(path).fingerprint
    assert second != first
    os.truncate(next(Path(".cache").rglob("train.rgb")), 100)
    assert load(path).fingerprint == second


@pytest.mark.parametrize(
    "table",
    [
        "id,label\n1,cat\n2,dog\n",
        "\ufeffID;Label\r\n1;cat\r\n\r\n;\r\n2;dog",
        "My labels\n\nlabel\tid\ncat\t1.png\n dog \t 2\n",
        '"id", "label",\n"1", "cat",\n"2", "dog",\n',
    ],
)
def test_label_table_dialects_are_parsed(table):
    put("train/1.png")
    put("train/2.png")
    Path("trainLabels.csv").write_bytes(table.encode())
    data = load(".")
    assert (data.class_names, data.train["label"].tolist()) == (("cat", "dog"), [0, 1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,cat", "no label for"),
        ("1,cat\n2,dog\n3,dog", "line 4: there is no image"),
        ("1,cat\n2,dog\n1,dog", "labelled twice"),
        ("1,cat\n2", "line 3"),
        ("1,cat\n2,Cat", "letter case"),
    ],
)
def test_invalid_label_table_is_rejected(rows, message):
    put("train/1.png")
    put("train/2.png")
    Path("trainLabels.csv").write_text(f"id,label\n{rows}")
    with pytest.raises(DataError, match=f"trainLabels.csv.*{message}"):
        load(".")


def test_kaggle_subset_keeps_official_class_ids():
    path = saved("kaggle", create_image_set(CIFAR10_CLASSES[2:], train=8))
    (path / "classes.txt").unlink()
    assert load(path).train["label"].tolist() == list(range(2, 10))


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y: (x / 255, y[:, None]),
        lambda x, y: (x.astype(np.float32), np.eye(3)[y]),
        lambda x, y: (x.transpose(0, 3, 1, 2), np.array(["red", "green", "blue"])[y]),
        lambda x, y: (np.asfortranarray(x), y.astype(float)),
        lambda x, y: (x.astype(np.uint16) * 257, y),
    ],
)
def test_npz_dtypes_and_layouts_are_normalized(change):
    images, labels = create_tinted_images(72)
    x, y = change(images, labels)
    train = load(write_npz("set.npz", x_train=x, y_train=y)).train
    assert (train["image"] == images).all()
    assert (train["label"] == labels).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": np.full(72, -1)}, "out of range"),
        ({"y_train": np.full(72, 0.5)}, "out of range"),
        ({"y_train": np.r_[np.arange(71) % 10, 15], "class_names": None}, "out of range"),
        ({"y_train": np.zeros(5)}, "one label"),
        ({"y_train": np.array([{}] * 72)}, "only numbers and text"),
        ({"x_train": np.full((72, 32, 32, 3), -1.0)}, "0-255"),
    ],
)
def test_invalid_npz_is_rejected(changes, message):
    with pytest.raises(DataError, match=f"set.npz.*{message}"):
        load(write_npz("set.npz", **changes))


def test_arrays_and_image_files_are_resized_identically():
    images, labels = create_tinted_images(1, size=50)
    put("set/a/1.png", Image.fromarray(images[0]))
    np.savez("set.npz", x=images, y=labels)
    assert (load("set").train["image"] == load("set.npz").train["image"]).all()


def test_statistics_match_numpy():
    images, labels = create_tinted_images(1500)
    found = data_utils.pixel_statistics(data_utils.Dataset(image=images, label=labels))
    np.testing.assert_allclose(found.mean, images.mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(found.std, images.std(axis=(0, 1, 2)))
    np.testing.assert_allclose(found.mean_image, images.mean(axis=0))


def test_data_utils_imports_neither_tensorflow_nor_cifar10():
    check = "import sys, data_utils; assert not {'tensorflow', 'cifar10'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)


@pytest.mark.skipif(not REAL_DATA, reason="needs CIFAR10_DATA")
def test_official_dataset_matches_known_values():
    data = load(REAL_DATA)
    assert data.is_official
    assert (data.train["image"][0, 0, 0].tolist(), data.train["label"][0]) == ([59, 62, 63], 6)
    means = data_utils.pixel_statistics(data.train).mean
    np.testing.assert_allclose(means, [125.307, 122.950, 113.865], atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "old", "train", "test"),
    [
        ("folders", "{}", "Training", "seg_test"),
        ("recordio", "{}.rec", "trainset.REC", "validation.rec"),
        ("parquet", "{}-00000-of-00001.parquet", "training.parquet", "testing.parquet"),
    ],
)
def test_test_split_is_never_loaded_as_training_split(kind, old, train, test):
    path = saved(kind)
    (path / old.format("train")).rename(path / train)
    (path / old.format("test")).rename(path / test)
    assert list(map(len, load(path).splits().values())) == [12, 6]
    (path / train).rename((path / train).with_stem("data"))
    with pytest.raises(DataError, match="nothing named train"):
        load(path)


def test_npz_splits_are_detected():
    images, labels = create_tinted_images(6)
    np.savez("a.npz", x_train=images, labels=labels, x_test=images, y_test=labels)
    with pytest.raises(DataError, match="x_train and y_train"):
        load("a.npz")
    np.savez("train.npz", x=images * (1.0000001 / 254), y=np.array(["é".encode(), b"b"] * 3))
    np.savez("test.npz", x=images[:2], y=["b", "b"])
    data = load("train.npz")
    assert (data.class_names, len(data.test)) == (("b", "é"), 2)
    assert np.abs(data.train["image"] - images.astype(int)).max() <= 1


def test_train_is_valid_class_name():
    for name in ("bus", "train"):
        put(f"set/{name}/1.jfif", format="JPEG")
    assert load("set").class_names == ("bus", "train")


def test_missing_records_and_shards_are_detected():
    path = saved("recordio")
    os.truncate(path / "train.rec", int((path / "train.idx").read_text().split()[-1]))
    with pytest.raises(DataError, match="train.rec.*train.idx"):
        load(path)
    Path("shards").mkdir()
    Path("shards/train-00000-of-00002.parquet").touch()
    with pytest.raises(DataError, match="one of 2 files"):
        load("shards")


def test_numeric_labels_are_class_ids():
    put("train/a/1.png")
    put("train/2.png")
    Path("trainLabels.csv").write_text("id,label\na/1.png,2.0\n2,0")
    assert load(".").train["label"].tolist() == [2, 0]
