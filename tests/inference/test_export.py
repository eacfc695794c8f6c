import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import TEST_IMAGES, compute_loss_in_plain_keras, read_result, run_cli, write_npz
from model_helpers import compute_keras_logits

import cifar10

RUNTIME_SCRIPTS = {
    "savedmodel": """
import tensorflow as tf
logits = tf.saved_model.load("out").signatures["serving_default"](pixels=x)["logits"]
names = open("out/assets.extra/labels.txt").read().split()""",
    "tflite": """
import zipfile
from ai_edge_litert.interpreter import Interpreter
logits = Interpreter("out").get_signature_runner()(pixels=x)["logits"]
names = zipfile.ZipFile("out").read("labels.txt").decode().split()""",
    "onnx": """
import json, onnxruntime
session = onnxruntime.InferenceSession("out")
(logits,) = session.run(["logits"], {"pixels": x})
names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])""",
}


def test_builtin_models_load_in_plain_keras(get_recipe_run):
    overrides = {"data.path": write_npz("set.npz"), "train.steps": 1, "train.batch_size": 4}
    cifar10.train("demo", overrides | {"run.dir": "demo"})  # in the default precision
    runs = ["demo", get_recipe_run("tutorial"), get_recipe_run("resnet20")]
    expected = [read_result(run)["test_loss"] for run in runs]
    assert compute_loss_in_plain_keras(*runs) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("export_format", "recipe"),
    [(name, None) for name in RUNTIME_SCRIPTS]
    + [(name, recipe) for name in ("tflite", "onnx") for recipe in ("tutorial", "airbench94")],
)
def test_exported_model_matches_keras_in_target_runtime(
    export_format, recipe, finished_run, get_recipe_run
):
    run = shutil.copytree(get_recipe_run(recipe) if recipe else finished_run, "run")
    command = ["export", run, "--format", export_format, "--output", "out"]
    run_cli(*command)
    np.save("x.npy", TEST_IMAGES[:5].astype(np.float32))
    script = (
        "import sys, numpy; sys.modules['cifar10'] = None; x = numpy.load('x.npy')"
        f"{RUNTIME_SCRIPTS[export_format]}\nnumpy.savez('actual', logits=logits, names=names)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    actual, expected = np.load("actual.npz"), compute_keras_logits(run, TEST_IMAGES[:5])
    np.testing.assert_allclose(actual["logits"], expected, atol=1e-3 * np.abs(expected).max())
    assert actual["names"].tolist() == ["red", "green", "blue"]
    assert "exists" in run_cli(*command, status=2).stderr
