import gc
import os
import shutil
import signal
import socket
from pathlib import Path

import filelock
import huggingface_hub
import numpy as np
import pytest
from helpers import (
    create_recipe_overrides,
    switch_user,
    train_until_step,
    write_npz,
    write_tiny_project,
)
from hypothesis import HealthCheck, settings
from safetensors.numpy import save_file

import cifar10
from cifar10.runtime import hardware
from data_utils import download

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# XLA's CPU backend takes longer to optimize the tests' models than to run them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
hardware.load_tensorflow()  # before any test module imports it with other settings
# Tracing allocates millions of objects, and each full collection would rescan all of TensorFlow.
gc.set_threshold(100_000)

FINETUNE_CONFIG = """
extends: finetune
data: {path: set.npz}
model: {options: {blocks: 2, size: 42}}
train:
  {steps: 12, batch_size: 8, group_size: 4, precision: float32, freeze: 0.33, skip_easiest: 0.5,
   rescore_every: 2}
evaluate: {precision: float32}
"""


@pytest.fixture(autouse=True, scope="session")
def isolated_trust_store(tmp_path_factory):
    """Keep the code that the tests trust out of the user's own trust store."""
    with pytest.MonkeyPatch.context() as patch:
        switch_user(patch, tmp_path_factory.mktemp("user"))
        yield


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Run in `tmp_path`, without the user's data or cache. Downloads reach a closed local port."""
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/data"
        for name in ("CIFAR10", "CIFAR100"):
            monkeypatch.setenv(f"{name}_URL", url)
            monkeypatch.delenv(f"{name}_DATA", raising=False)
        monkeypatch.setattr(download, "INITIAL_BACKOFF_SECONDS", 0.001)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CIFAR10_CACHE", str(tmp_path / ".cache"))
        monkeypatch.setenv("KERAS_HOME", str(tmp_path / ".keras"))
        monkeypatch.chdir(tmp_path)
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        yield
        for number, handler in handlers.items():
            signal.signal(number, handler)


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """The path of a 30-step config that uses every kind of training state."""
    return write_tiny_project(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def minimal_config(tiny_config):
    """`tiny_config` with plain SGD and one input shape, which traces in a fraction of the time."""
    path = tiny_config.with_name("minimal.yaml")
    path.write_text(
        "extends: tiny.yaml\n"
        "optimizer: {name: sgd, lr: 0.05}\n"
        "train: {skip_easiest: 0, average_decay: 0, resolutions: []}\n"
    )
    return path


@pytest.fixture(scope="session")
def finished_run(tiny_config):
    """The directory of a finished run of `tiny_config`. Use `run_copy` to modify it."""
    cifar10.train(tiny_config, {"run.dir": tiny_config.parent / "finished"})
    return tiny_config.parent / "finished"


@pytest.fixture
def run_copy(finished_run):
    """A copy of `finished_run` in ./run."""
    return shutil.copytree(finished_run, Path("run"))


@pytest.fixture(scope="session")
def stopped_run_template(tiny_config):
    train_until_step(17, tiny_config, tiny_config.parent / "stopped")
    return tiny_config.parent / "stopped"


@pytest.fixture
def stopped_run(stopped_run_template):
    """A copy, in ./run, of an interrupted run with checkpoints at steps 12, 14 and 17."""
    return shutil.copytree(stopped_run_template, Path("run"))


@pytest.fixture(scope="session")
def get_recipe_run(tmp_path_factory):
    """A function from a recipe's name to a read-only run with `create_recipe_overrides`.

    Each recipe is trained once, and shared by all pytest-xdist workers.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get_run(recipe):
        run_directory, data_path = root / f"{recipe}-run", root / f"{recipe}.npz"
        with filelock.FileLock(root / f"{recipe}.lock"):
            if not (run_directory / "result.json").exists():
                overrides = create_recipe_overrides(recipe, write_npz(data_path))
                cifar10.train(recipe, overrides | {"run.dir": run_directory})
        return run_directory

    return get_run


@pytest.fixture
def user_project(minimal_config):
    """A config whose model module imports another module, and creates ./ran when executed."""
    Path("net.py").write_text(
        "import keras\nfrom parts.sizes import WIDTH\n"
        "open('ran', 'w').close()\n"
        "class Twice(keras.Layer):\n"
        "    def call(self, x):\n"
        "        return 2 * x\n"
        "def build(custom_layer=False):\n"
        "    L = keras.layers\n"
        "    hidden = [L.Dense(WIDTH), *[Twice()] * custom_layer]\n"
        "    return keras.Sequential([L.Flatten(), *hidden, L.Dense(3)])\n"
    )
    Path("parts").mkdir()
    Path("parts/sizes.py").write_text("WIDTH = 4")
    Path("custom.yaml").write_text(f"extends: {minimal_config}\nmodel: {{name: net.py:build}}")
    return Path("custom.yaml")


@pytest.fixture
def pretrained_weights(monkeypatch):
    """Random two-block DINOv2 weights from a fake Hub. Also writes the config custom.yaml."""
    shapes = {"embeddings.cls_token": (1, 1, 384), "embeddings.position_embeddings": (1, 10, 384)}
    layer_shapes = {"embeddings.patch_embeddings.projection": (384, 3, 14, 14), "layernorm": (384,)}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        projections = ("attention.query", "attention.key", "attention.value", "output.dense")
        layer_shapes |= {f"{block}.attention.{name}": (384, 384) for name in projections}
        layer_shapes |= {f"{block}.mlp.fc1": (1536, 384), f"{block}.mlp.fc2": (384, 1536)}
        layer_shapes |= {f"{block}.norm{n}": (384,) for n in (1, 2)}
        shapes |= {f"{block}.layer_scale{n}.lambda1": (384,) for n in (1, 2)}
    for name, shape in layer_shapes.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    arrays = {k: rng.normal("norm" in k, 0.03, s).astype(np.float32) for k, s in shapes.items()}
    save_file(arrays, "tiny.safetensors")
    write_npz("set.npz")
    Path("custom.yaml").write_text(FINETUNE_CONFIG)

    def download_from_hub(*_):
        return str(Path("tiny.safetensors").resolve(strict=True))

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_from_hub)
    return arrays
