"""Fine-tuning from small random weights. tests/peers uses the published weights."""

import hashlib
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    assert_same_run,
    compute_loss_in_plain_keras,
    create_tinted_images,
    read_checkpoint_arrays,
    run_cli,
    train_until_step,
)
from PIL import Image

import cifar10


def test_finetune_records_source_resumes_offline_and_exports(pretrained_weights):
    digest = hashlib.sha256(Path("tiny.safetensors").read_bytes()).hexdigest()
    assert (
        "pretrained (facebook/dinov2-small)"
        in run_cli("train", "custom.yaml", "run.dir=uninterrupted").stdout
    )
    train_until_step(3, "custom.yaml", "run")
    Path("tiny.safetensors").unlink()
    assert "model.weights=" in run_cli("train", "custom.yaml", status=2).stderr
    assert "pretrained weights" in run_cli("evaluate", "run").stdout
    result = cifar10.train("custom.yaml", {"run.dir": "run"})
    assert_same_run("run", "uninterrupted")
    assert result["pretrained"]["sha256"] == digest
    assert result["test_loss"] < np.log(3) - 1e-3

    state = read_checkpoint_arrays("run")
    first_block_update, last_block_update = (
        state[f"weights/block{n}_mlp2/kernel"]
        - pretrained_weights[f"encoder.layer.{n}.mlp.fc2.weight"].T
        for n in (0, 1)
    )
    assert 0 < np.abs(first_block_update).mean() < 0.7 * np.abs(last_block_update).mean()
    assert np.array_equal(
        state["weights/patches/bias"],
        pretrained_weights["embeddings.patch_embeddings.projection.bias"],
    )

    run_cli("export", "run", "--format", "onnx", "--output", "out.onnx")
    run_cli("export", "run", "--format", "tflite", "--output", "out.tflite")
    assert compute_loss_in_plain_keras("run") == pytest.approx([result["test_loss"]], rel=1e-3)


def test_finetune_keeps_native_image_size(pretrained_weights):
    for n, (image, label) in enumerate(zip(*create_tinted_images(30, size=60), strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{n}.png")
    run_cli("train", "custom.yaml", "data.path=photos", "train.steps=1", "run.dir=run")
    assert keras.saving.load_model("run/model.keras").input_shape == (None, 60, 60, 3)
    assert len(json.loads(run_cli("predict", "run", "photos/0", "--json").stdout)) == 10
