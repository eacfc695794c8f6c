"""Comparisons with other frameworks, each of which runs in a separate interpreter."""

import os
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    build_input_pipeline,
    build_network_from_config,
    create_tinted_images,
    read_checkpoint_arrays,
    write_npz,
)

import cifar10
from cifar10.config import load_config
from cifar10.fast import FastModel
from cifar10.models.hub import read_pretrained_file
from cifar10.models.initial_weights import load_initial_weights
from cifar10.models.spec import MODEL_SPECS
from cifar10.models.weights import get_named_weights
from cifar10.runs.history import read_metrics
from data_utils import Dataset, Lookup, Tokenizer, Vocab, load, pixel_statistics, recordio, save
from data_utils import transforms as T
from data_utils.images import encode
from data_utils.transforms import policies

pytestmark = pytest.mark.peers

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
MAGIC = bytes.fromhex("0a23d7ce")


def run_peer_script(framework, script, *arguments, **arrays):
    python = os.environ.get(f"{framework}_PYTHON") or pytest.skip(f"needs {framework}_PYTHON")
    np.savez("inputs.npz", **{"images": IMAGES} | arrays)
    subprocess.run([python, Path(__file__).with_name(script), *arguments], check=True)
    return dict(np.load("outputs.npz"))


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(np.asarray(actual, float), expected.astype(float), atol=tolerance)


STEP_DECAY = {"schedule.name": "step", "schedule.drops": [2], "schedule.warmup": 0}


def test_transforms_match_torchvision():
    resized_crop = T.RandomResizedCrop(24)
    boxes = np.transpose(resized_crop.boxes(4, 32, 32, np.random.default_rng(1)))
    factors = np.random.default_rng(1).uniform(0.6, 1.4, (2, 4)).T
    expected = run_peer_script("TORCH", "torchvision_side.py", boxes=boxes, factors=factors)
    transforms = {
        "normalized": (T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)]), 1e-5),
        "round_trip": (T.Compose([T.ToTensor(), T.ToPILImage()]), 0),
        "smaller": (T.Resize(20), 1),
        "larger": (T.Resize((48, 40)), 1),
        "centre": (T.CenterCrop(24), 0),
        "flipped": (T.RandomHorizontalFlip(1), 0),
        "black": (T.RandomCrop(40, 4), 0),
        "reflected": (T.RandomCrop(40, 4, padding_mode="reflect"), 0),
        "resized_crop": (resized_crop, 1),
        "jitter": (T.ColorJitter(0.4, 0.4), 3),  # torchvision rounds down after each part
    }
    for name, (transform, tolerance) in transforms.items():
        assert_close(transform(IMAGES, seed=1), expected[name], tolerance)
    sampled_boxes = np.transpose(resized_crop.boxes(20_000, 32, 32, np.random.default_rng(0)))
    assert_close(sampled_boxes.mean(axis=0), expected["boxes"].mean(axis=0), 0.3)
    assert_close(sampled_boxes.std(axis=0), expected["boxes"].std(axis=0), 0.3)


def test_transforms_and_datasets_match_mindspore():
    texts = ["b a b", "c b a"]
    images, labels = create_tinted_images(10_000)  # MindSpore reads only full batch files
    data = load(write_npz("set.npz", x_train=images, y_train=labels))
    save(data, "bin", "cifar-binary")
    expected = run_peer_script("MINDSPORE", "mindspore_side.py", texts=texts)
    chain = T.Compose([T.Rescale(1 / 255, 0.1), T.Normalize(MEAN, STD), T.HWC2CHW()])
    assert_close(chain(IMAGES), expected["chain"], 1e-5)
    assert_close(T.CenterCrop(24)(IMAGES), expected["centre"], 0)
    assert_close(T.RandomCrop(40, 4)(IMAGES), expected["padded"], 0)
    assert_close(T.Resize(48)(IMAGES), expected["larger"], 1)
    assert_close(data.train["image"], expected["cifar"], 0)
    tokens = Dataset(text=texts).map(Tokenizer(str.split), "text")
    vocab = Vocab.from_dataset(tokens, "text")
    (batch,) = tokens.map(Lookup(vocab), "text").batches(2, shuffle=False)
    assert batch["text"].tolist() == expected["ids"].tolist()


def test_recordio_round_trips_with_mxnet():
    payload_with_magic = b"abcd" + MAGIC + MAGIC + b"xy"
    with recordio.RecordWriter("data_utils.rec") as writer:
        for key, image in enumerate(IMAGES):
            writer.write(key, recordio.pack(key, [key, 0.5], encode(image)))
    with recordio.RecordWriter("parts.rec") as writer:
        writer.write(7, payload_with_magic)
    expected = run_peer_script("MXNET", "mxnet_side.py")
    (batch,) = recordio.image_batches("data_utils.rec", 4, (3, 28, 28))
    assert_close(batch["image"].transpose(0, 3, 1, 2), expected["images"], 0)
    assert_close(batch["label"], expected["labels"], 0)
    assert expected["parts"].tobytes() == payload_with_magic
    assert Path("mxnet-parts.rec").read_bytes() == Path("parts.rec").read_bytes()
    assert_close(load("mxnet.rec").train["image"], IMAGES, 0)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("tutorial", STEP_DECAY),
        ("resnet20", STEP_DECAY),
        ("resnet18", STEP_DECAY),
        (
            "resnet9",
            STEP_DECAY
            | {"optimizer.name": "adamw", "optimizer.lr": 1e-4, "optimizer.weight_decay": 5e-4},
        ),
        (
            "wrn28-10",
            STEP_DECAY | {"model.options": {"depth": 16, "widen": 2}, "schedule.drop_factor": 0.1},
        ),
        (
            "airbench94",
            {
                "optimizer.groups.0.until": "50%",
                "evaluate.views": 1,
                "model.options.epsilon": 1e-12,
            },
        ),
    ],
)
def test_training_matches_pytorch(recipe, overrides):
    """Four steps from the same weights on the same batches, across a learning rate decay."""
    images, labels = create_tinted_images(64, class_count=10)
    write_npz("set.npz", x_train=images, y_train=labels, class_names=None)
    if recipe not in ("airbench94", "resnet9"):
        overrides = overrides | {"optimizer.lr": 0.01}
    overrides = overrides | {
        **{"data.path": "set.npz", "run.dir": "run", "train.precision": "float32"},
        **{"train.steps": 4, "train.batch_size": 16, "train.group_size": None},
    }
    config = load_config(recipe, overrides.items())
    pipeline = build_input_pipeline(config, load("set.npz"))
    statistics = pixel_statistics(pipeline.splits.train)
    model = build_network_from_config(config, 10, statistics, images).model
    batches = [pipeline.loader.batch(step) for step in range(4)]
    weights = {weight.path: weight.numpy() for weight in model.weights}
    expected = run_peer_script(
        *("TORCH", "torch_models.py", recipe),
        x=[batch["image"] for batch in batches],
        y=[batch["label"] for batch in batches],
        mean_image=statistics.mean_image,
        **weights,
    )
    cifar10.train(recipe, overrides)
    np.testing.assert_allclose(
        read_metrics(Path("run"))["objective"], expected["losses"], rtol=5e-3
    )
    names = {weight.path: name for name, weight in get_named_weights(model).items()}
    trained = read_checkpoint_arrays("run")
    for path, initial_weight in weights.items():
        if "moving" not in path:
            error = np.linalg.norm(trained[f"weights/{names[path]}"] - expected[path])
            assert error <= 0.1 * np.linalg.norm(expected[path] - initial_weight), path


def test_augmentation_policies_match_torchvision():
    signed = np.array([-1, -0.37, 0.23, 0.9])
    magnitudes = dict.fromkeys(policies.RECOLOURINGS, 0.9 * signed)
    magnitudes |= {"Posterize": np.array([2, 4, 7, 8]), "Solarize": abs(signed)}
    limits = {"ShearX": 0.9, "ShearY": 0.9, "TranslateX": 14, "TranslateY": 14, "Rotate": 135}
    magnitudes |= {name: limit * signed for name, limit in limits.items()}
    images = (IMAGES // 2 + np.arange(32, dtype=np.uint8)[:, None] * 3).astype(np.uint8)
    peer_magnitudes = magnitudes | {"Solarize": 255 * magnitudes["Solarize"]}
    names = ("RandAugment", "TrivialAugmentWide")
    expected = run_peer_script(
        "TORCH", "policies_side.py", *names, images=images, **peer_magnitudes
    )
    for name, operation in policies.RECOLOURINGS.items():
        assert_close(operation(images, magnitudes[name]), expected[name], 1)
    for name, create_matrix in policies.MOVES.items():
        actual = policies.warp(images, create_matrix(magnitudes[name], 32, 32), 0)
        assert np.mean(actual != expected[name]) < 0.02, name  # exact ties may round either way
    assert np.mean(T.RandomRotation((-135, -135))(images[0]) != expected["Rotate"][0]) < 0.02
    for name in names:
        actual = getattr(T, name)()(images[[0] * 3000], seed=0)
        for statistic in (np.mean, np.std):
            assert np.abs(statistic(actual, axis=0) - statistic(expected[name], axis=0)).mean() < 2


@pytest.mark.parametrize(
    ("name", "timm_name"),
    [
        ("dinov2-small", "vit_small_patch14_dinov2.lvd142m"),
        ("resnet18-imagenet", "resnet18.a1_in1k"),
    ],
)
def test_backbone_features_match_timm(name, timm_name):
    """Downloads the pretrained weights."""
    expected = run_peer_script("TORCH", "timm_side.py", timm_name)["features"]
    config = load_config("finetune", [("model.name", name), ("model.options.size", 98)])
    network = build_network_from_config(config, 10, None)
    arrays = read_pretrained_file(MODEL_SPECS[name].pretrained, None).arrays
    load_initial_weights(
        network.model, network.backbone.convert_weights(arrays, network.model), name
    )
    model = keras.Model(network.model.input, network.model.get_layer("head").input)
    for actual in (model(IMAGES), FastModel(model)(IMAGES, training=False)):
        assert_close(actual, expected, 2e-3)
