"""Common dataset layouts. Each must load exactly the images and labels that were written."""

import gzip
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, create_tinted_images, run_cli, write_npz
from PIL import Image

from data_utils import DataError, load, recordio
from data_utils.images import encode

NAMES = ("blue", "green", "red")
SPLITS = {"train": create_tinted_images(12), "test": create_tinted_images(6, 1)}

X, Y = SPLITS["train"]


def at(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def pictures(pattern, split="train", convert=np.asarray):
    for i, (image, label) in enumerate(zip(*SPLITS[split], strict=True)):
        Image.fromarray(convert(image)).save(at(pattern.format(i=i, name=NAMES[label])))


def table(name, header, line, split="train"):
    labels = enumerate(SPLITS[split][1])
    hot = [",".join(map(str, row)) for row in np.eye(3, dtype=int)]
    lines = [line.format(i=i, name=NAMES[y], y=y, hot=hot[y], one=y + 1) for i, y in labels]
    at(name).write_text("\n".join([*filter(None, [header]), *lines]))


def assert_gives(data, splits=("train", "test"), names=NAMES, convert=np.asarray):
    assert (tuple(data.splits()), data.class_names) == (splits, names)
    for name, split in data.splits().items():
        found = zip(split["image"], split["label"], strict=True)
        wanted = zip(map(convert, SPLITS[name][0]), SPLITS[name][1], strict=True)
        assert sorted((x.tobytes(), y) for x, y in found) == sorted(
            (x.tobytes(), y) for x, y in wanted
        )


def grey(image):
    return image[..., :1].repeat(3, axis=-1)


def records(split):
    x, y = SPLITS[split]
    return y.astype(np.uint8), x.transpose(0, 3, 1, 2).reshape(len(x), -1)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("filename,class", "{i}.png,{name}"),
        ("", "images/{i}.png\t{name}"),
        ("", "{i}.png {name}"),
        ("My photos, 2026\n\nImage ID;Width;Category", "{i};32;{name}"),
        (",path,kind", "{i},C:\\me\\images\\{i}.PNG,{name}"),
        ("file,blue,green,red", "{i}.png,{hot}"),
        ("id,image,label", "{y},{i}.png,{name}"),
        ("", "{y},{i}.png,{name}"),
        ("class_id,id,class_name", "{y},{i},{name}"),
    ],
)
def test_image_directory_with_label_table_is_loaded(header, line):
    pictures("set/images/{i}.png")
    table("set/labels.csv", header, line)
    table("set/sample_submission.csv", "id,label", "{i},red")
    assert_gives(load("set"), ("train",))
    assert_gives(load("set/labels.csv"), ("train",))


def test_per_split_label_tables_are_loaded():
    for split in SPLITS:
        pictures(f"roboflow/{split}/{{i}}.png", split)
        table(
            f"roboflow/{split}/_classes.csv", "filename, blue, green, red", "{i}.png,{hot}", split
        )
        pictures(f"kaggle/{split}_images/{{i}}.png", split)
        table(f"kaggle/{split}.csv", "image_id,label", "{i},{one}", split)
    assert_gives(load("roboflow"))
    assert_gives(load("kaggle"), names=("1", "2", "3"))
    table("kaggle/test.csv", "image_id", "{i}", "test")
    assert_gives(load("kaggle"), ("train",), ("1", "2", "3"))


def test_split_column_assigns_splits():
    for split in SPLITS:
        pictures(f"set/all/{split[1]}{{i}}.png", split)
        table(f"{split}.part", "", f"{split[1]}{{i}},{{name}},{split}", split)
    lines = ["id,label,split", *(Path(f"{split}.part").read_text() for split in SPLITS)]
    Path("set/meta.csv").write_text("\n".join(lines))
    assert_gives(load("set"))


def test_split_tables_partition_class_directories_and_ignore_metadata():
    for split in SPLITS:
        pictures(f"set/images/{{name}}/{split[1]}{{i}}.png", split)
        table(
            f"set/{split}.csv", "Path,ClassId", f"images/{{name}}/{split[1]}{{i}}.png,{{y}}", split
        )
    pictures("set/Meta/{i}.png", "test")
    table("set/Meta.csv", "Path,ClassId", "Meta/{i}.png,{y}", "test")
    assert_gives(load("set"), names=("0", "1", "2"))


def test_single_table_labels_nested_split_directories():
    for split in SPLITS:
        pictures(f"set/images/{split}/part1/{{i}}.png", split)
        table(f"{split}.part", "", f"images/{split}/part1/{{i}}.png,{{name}}", split)
    lines = ["file,kind", *(Path(f"{split}.part").read_text() for split in SPLITS)]
    Path("set/labels.csv").write_text("\n".join(lines))
    assert_gives(load("set"))


def test_tiny_imagenet_layout_is_loaded():
    pictures("set/train/{name}/images/{name}_{i}.png")
    Path("set/train/red/red_boxes.txt").write_text("red_2.png\t0\t0\t9\t9")
    pictures("set/val/images/val_{i}.png", "test")
    pictures("set/test/images/test_{i}.png", "test")
    table("set/val/val_annotations.txt", "", "val_{i}.png\t{name}\t0\t0\t31\t31", "test")
    assert_gives(load("set"))


def test_redundant_tables_beside_class_directories_are_ignored():
    pictures("set/{name}/{i}.png")
    table("set/sizes.csv", "file,width,height", "{name}/{i}.png,32,32")
    table("set/credits.csv", "file,photographer", "{i}.png,ann")
    table("set/history.csv", "epoch,loss", "{i},0.5")
    table("set/index.csv", "file,label", "{name}/{i}.png,{y}")
    assert_gives(load("set"), ("train",))


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("file,age,ailment", "{i}.png,3,{name}", "Name the one with the classes label"),
        ("file,a,b", "{i}.png,1,1", "line 2: 2 classes are marked"),
        ("file,class,xmin", "0.png,{name},3", "table of boxes"),
    ],
)
def test_ambiguous_label_table_is_rejected(header, line, message):
    pictures("set/images/{i}.png")
    table("set/labels.csv", header, line)
    with pytest.raises(DataError, match=message):
        load("set")


def test_npy_idx_csv_and_npz_arrays_are_loaded():
    for split, (x, y) in SPLITS.items():
        np.save(at(f"npy/X_{split}.npy"), x)
        np.save(at(f"npy/y_{split}.npy"), y)
        np.save(at(f"flat/{split}_images.npy"), x[..., 0].reshape(len(x), -1) / 255)
        np.save(at(f"flat/{split}_labels.npy"), np.eye(3)[y])
        stem = "t10k" if split == "test" else split
        images = struct.pack(">4I", 2051, len(x), 32, 32) + x[..., 0].tobytes()
        labels = struct.pack(">2I", 2049, len(x)) + y.astype(np.uint8).tobytes()
        at(f"idx/{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        at(f"idx/{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
        at(f"idx/{stem}-labels-idx1-ubyte").write_bytes(labels)
        rows = np.c_[y, x[..., 0].reshape(len(x), -1)]
        header = "\ufeffLabel;" + ";".join(f"pixel{n}" for n in range(1024))
        np.savetxt(at(f"csv/{split}.csv"), rows, "%d", ";", "\r\n", header, "", "", "utf-8")
        np.savetxt(at(f"bare/mnist_{split}.csv"), rows, "%d", ",")
        np.savetxt(
            at(f"pandas/{split}.csv"),
            rows,
            "%d",
            ",",
            header=",".join(map(str, ["label", *range(1024)])),
            comments="",
        )
        np.savetxt(at(f"last/{split}.csv"), np.roll(rows, -1, axis=1), "%d", ",")
        np.savez(at(f"kmnist/k-{split}-imgs.npz"), x)
        np.savez(at(f"kmnist/k-{split}-labels.npz"), y)
    for path in ("kmnist", "npy", "npy/X_train.npy"):
        assert_gives(load(path), names=("0", "1", "2"))
    for path in (
        "flat",
        "idx",
        "idx/train-images-idx3-ubyte.gz",
        "csv",
        "csv/train.csv",
        "bare",
        "pandas",
        "last",
    ):
        assert_gives(load(path), names=("0", "1", "2"), convert=grey)


@pytest.mark.parametrize("kind", ["zip", "tar", "xztar"])
def test_duplicated_directory_levels_in_archive_are_skipped(kind):
    for split in SPLITS:
        pictures(f"set/set/seg_{split}/seg_{split}/{{name}}/{{i}}.png", split)
    assert_gives(load(shutil.make_archive("packed", kind, "set")))


def test_tar_truncated_at_entry_boundary_is_rejected():
    pictures("set/{name}/{i}.png")
    path = shutil.make_archive("packed", "tar", "set")
    with tarfile.open(path) as tar:
        os.truncate(path, tar.getmember("./red").offset)
    with pytest.raises(DataError, match="packed.tar is cut off"):
        load(path)


def test_train_and_test_are_valid_class_names():
    for name in ("bus", "car", "test", "train"):
        Image.fromarray(X[0]).save(at(f"set/{name}/1.png"))
    assert load("set").class_names == ("bus", "car", "test", "train")


def test_cifar100_binary_and_pickle_formats_are_loaded():
    names = {"fine_label_names": list(NAMES), "coarse_label_names": ["cold", "warm"]}
    at("python/meta").write_bytes(pickle.dumps(names))
    for key, listed in names.items():
        at(f"binary/{key}.txt").write_text("\n".join(listed))
    for split in SPLITS:
        y, planes = records(split)
        np.c_[y // 2, y, planes].tofile(f"binary/{split}.bin")
        fields = {"data": planes, "fine_labels": y.tolist(), "coarse_labels": (y // 2).tolist()}
        Path("python", split).write_bytes(pickle.dumps(fields))
    for path in ("binary", "python", shutil.make_archive("packed", "gztar", "binary")):
        assert_gives(load(path))
        coarse = load(path, labels="coarse")
        assert coarse.class_names == ("cold", "warm")
        assert coarse.train["label"].tolist() == (Y // 2).tolist()
    with pytest.raises(DataError, match="no coarse labels"):
        load(write_npz("set.npz"), labels="coarse")


@pytest.mark.parametrize("title", ["", "class_name\n", "Labels:\n", "# mine\n", "My colours\n"])
def test_class_name_header_and_test_bin_are_recognized(title):
    np.c_[records("train")].tofile(at("set/data_batch_1.bin"))
    np.c_[records("test")].tofile("set/test.bin")
    Path("set/batches.meta.txt").write_text(title + "\n".join(NAMES))
    if title.startswith("My"):
        with pytest.raises(DataError, match="'My colours', is a title"):
            load("set")
    else:
        assert_gives(load("set"))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_high_bit_depth_uses_one_scale_per_dataset(bits):
    def deep(image):
        return image[..., 0].astype(np.uint16) << bits - 8

    pictures("set/{name}/{i}.png", convert=deep)
    assert_gives(load("set"), ("train",), convert=grey)
    found = load(write_npz("set.npz", x_train=deep(X), y_train=Y, x_test=None, y_test=None))
    assert np.abs(found.train["image"] - grey(X).astype(int)).max() <= 1


@pytest.mark.parametrize("names", [None, NAMES])
def test_one_based_labels_are_remapped(names):
    test = {"x_test": SPLITS["test"][0], "y_test": SPLITS["test"][1] + 1}
    path = write_npz("set.npz", x_train=X, y_train=Y + 1, class_names=names, **test)
    assert_gives(load(path), names=names or ("1", "2", "3"))


def test_classes_without_training_images_are_reported():
    write_npz("set.npz", y_train=np.arange(72) % 2)
    assert "class blue has test images and no training" in run_cli("data", "info", "set.npz").stderr
    pictures("one/cat/{i}.png")
    Path("one/dog").mkdir()
    assert "only cat has" in run_cli("train", "data.path=one", status=2).stderr


def test_detection_records_are_rejected():
    with recordio.RecordWriter("train.rec") as writer:
        for key, image in enumerate(X):
            writer.write(key, recordio.pack(key, [2, 5, key % 3, 0, 0, 1, 1], encode(image)))
    with pytest.raises(DataError, match="detection"):
        load("train.rec")


def test_run_directories_inside_dataset_are_ignored():
    pictures("set/{name}/{i}.png")
    for run in ("set/runs/sweep/one", "set/mine"):
        Image.fromarray(X[0]).save(at(f"{run}/curves.png"))
        Path(run, "run.json").write_text("{}")
    assert_gives(load("set"), ("train",))


def test_zeroed_or_read_only_cache_is_tolerated(monkeypatch):
    pictures("set/{name}/{i}.png")
    load("set")
    pixels = next(Path(".cache").rglob("train.rgb"))
    pixels.write_bytes(bytes(pixels.stat().st_size))
    assert_gives(load("set"), ("train",))
    monkeypatch.setenv("CIFAR10_CACHE", str(pixels / "below a file"))
    assert_gives(load("set"), ("train",))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_non_utf8_file_names_are_supported(minimal_config):
    folder = os.fsdecode(b"donn\xe9es")
    pictures(folder + os.fsdecode(b"/{name}\xe9/{i}.png"))
    run_cli("train", minimal_config, f"data.path={folder}", "train.steps=1", "run.dir=run")
    assert "red\\xe9" in run_cli("evaluate", "run").stdout


@pytest.mark.parametrize(
    "word", ["data.path=~nobody-here/x", "~nobody-here/x", "run.init_from=~nobody-here/x"]
)
def test_unknown_user_home_directory_is_reported(word):
    assert "nobody-here" in run_cli("train", *(["demo"] * ("=" in word)), word, status=2).stderr


def test_sigkill_during_decoding_leaves_no_files_or_processes():
    pictures("set/{name}/{i}.png")
    script = (
        "import time, data_utils\n"
        "from data_utils import cache, images\n"
        "images._WORTH_PROCESSES = 0\n"
        "cache.ids_of = lambda _: (print(flush=True), time.sleep(99))\n"
        f"data_utils.load({shutil.make_archive('packed', 'zip', 'set')!r}, 16)"
    )
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **options) as process:
        process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        assert list(Path(".cache").rglob("*.png"))
        process.kill()

    def is_alive(one):
        try:
            return one.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(Path(".cache").rglob("*.png"))
