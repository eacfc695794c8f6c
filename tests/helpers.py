"""Helpers shared by all test directories. Importing this module does not import TensorFlow.

The runs in runs/fixtures were trained on the output of `create_tinted_images` and `write_npz`,
which must therefore stay bit-identical.
"""

import contextlib
import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import cifar10
from cifar10.cli import main
from cifar10.config import load_config, parse_override
from cifar10.models.spec import get_model_spec
from cifar10.runs.checkpoints import CheckpointManager
from cifar10.runs.history import read_metrics
from cifar10.runs.metadata import RunMetadata
from cifar10.training.input_pipeline import InputPipeline
from cifar10.training.prepare import RunPlan, create_loader
from cifar10.training.splits import create_splits
from data_utils import Dataset, ImageSet, pixel_statistics

ROOT = Path(__file__).parent.parent
REAL_DATA = os.environ.get("CIFAR10_DATA")
TIMEOUT_SECONDS = 240

SHORT_RUN_OVERRIDES = {"train.steps": 6, "train.precision": "float32"}
# For tiny_config. Dropout is off because the executors generate different masks.
EXECUTOR_OVERRIDES = {"train.steps": 7, "train.resolutions": [], "model.options.dropout": 0}
EXECUTOR_OVERRIDES["log.test_batch_size"] = 4  # the default is larger on a GPU

TINY_MODEL = """
import keras
from keras import layers

def build(num_classes, dropout=0.2):
    return keras.Sequential([
        keras.Input((None, None, 3)),
        layers.Conv2D(8, 3, strides=2, use_bias=False),
        layers.BatchNormalization(momentum=0.5),
        layers.Activation("silu"),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(dropout),
        layers.Dense(num_classes),
    ])

def darken(image, rng):
    return (image * rng.uniform(0.8, 1)).astype(image.dtype)
"""
TINY_CONFIG = """
data:
  path: tiny.npz
  transforms: [{RandomCrop: {padding: 2}}, AlternatingFlip, "own.py:darken"]
model: {name: "own.py:build"}
optimizer: {name: muon, lr: 0.05, momentum: 0.9, adamw_lr: 0.05}
train:
  steps: 30
  batch_size: 12
  skip_easiest: 0.25
  group_size: 8
  average_decay: 0.9
  precision: float32
  resolutions: [{size: 24, until: 10}]
log: {evaluate_every: 12}
checkpoint: {every_steps: 7}
"""


def create_tinted_images(count, seed=0, class_count=3, size=32):
    """Return (images, labels): uniform noise with one channel offset by class, easy to learn."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % class_count
    images = rng.integers(0, 200, (count, size, size, 3), np.uint8)
    images[np.arange(count), :, :, labels % 3] += 55
    return images, labels


# The default contents of `write_npz`.
TRAIN_AND_TEST_ARRAYS = (create_tinted_images(72), create_tinted_images(37, 1))
(TRAIN_IMAGES, TRAIN_LABELS), (TEST_IMAGES, TEST_LABELS) = TRAIN_AND_TEST_ARRAYS
SAMPLE_IMAGES = create_tinted_images(6)[0]


def create_image_set(class_names=("red", "green", "blue"), train=12, test=6):
    """Return an ImageSet with `train` training images and `test` test images."""
    splits = (create_tinted_images(count, count, len(class_names)) for count in (train, test))
    return ImageSet(*(Dataset(image=x, label=y) for x, y in splits), class_names, "test", "test")


def write_npz(path, **overrides):
    """Write 72 training and 37 test images to `path`. An override of None omits that array."""
    (x_train, y_train), (x_test, y_test) = TRAIN_AND_TEST_ARRAYS
    arrays = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
    arrays |= {"class_names": ["red", "green", "blue"]} | overrides
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def write_tiny_project(directory):
    """Write a dataset, a user module and a config to `directory`, and return the config's path."""
    write_npz(directory / "tiny.npz")
    (directory / "own.py").write_text(TINY_MODEL)
    (directory / "tiny.yaml").write_text(TINY_CONFIG)
    return directory / "tiny.yaml"


def create_recipe_overrides(recipe, data_path):
    """Return overrides that reduce `recipe` to 3 float32 steps of a narrow or shallow model."""
    model_options = {"wrn28-10": {"depth": 10, "widen": 1}, "resnet20": {"depth": 8}}
    model_options |= {name: {"widths": [8, 8]} for name in ("quick", "fast94", "airbench94")}
    return {
        "data.path": str(data_path),
        "model.options": model_options.get(recipe, {}),
        "train.steps": 3,
        "train.batch_size": 8,
        "train.precision": "float32",
        "train.resolutions": [],
        "evaluate.views": 1,
    }


def load_with_overrides(*overrides, source="demo"):
    """Load the config `source` with overrides in the command line's `key=value` form."""
    return load_config(source, map(parse_override, overrides))


def load_config_text(text):
    """Write `text` (str or bytes) to custom.yaml, and load it."""
    Path("custom.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config("custom.yaml")


def build_input_pipeline(config, data):
    splits = create_splits(data, 0)
    loader, metadata = create_loader(config, splits), RunMetadata.model_construct()
    return InputPipeline(RunPlan(config, None, splits, loader, metadata, None, None))


def build_network_from_config(config, class_count, statistics, sample=None):
    from cifar10.models.network import build_network

    return build_network(get_model_spec(config.model.name), config, class_count, statistics, sample)


def build_recipe_network(recipe, **overrides):
    """Build the network of `recipe` for 10 classes, with the statistics of SAMPLE_IMAGES."""
    config = load_config(recipe, overrides.items())
    statistics = pixel_statistics(Dataset(image=SAMPLE_IMAGES))
    return build_network_from_config(config, 10, statistics, SAMPLE_IMAGES)


def switch_user(monkeypatch, data_directory):
    """Move the per-user data directory, which holds the record of trusted code."""
    for name in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(Path(data_directory).absolute()))


def run_cli(*arguments, status=0):
    """Run a `cifar10` command in this process, and assert that it exits with `status`."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def evaluate_run(*arguments):
    """Return the report of `cifar10 evaluate --json`."""
    return json.loads(run_cli("evaluate", *arguments, "--json").stdout)


@contextlib.contextmanager
def interrupt_at_step(step, signal_number=signal.SIGINT):
    """Raise `signal_number` once `step` updates are logged, and expect training to stop."""
    from cifar10.training.metrics_logger import MetricsLogger

    log = MetricsLogger.log_step

    def log_then_interrupt(logger, result):
        log(logger, result)
        if logger._counters.step == step:
            signal.raise_signal(signal_number)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(cifar10.Interrupted):
        patch.setattr(MetricsLogger, "log_step", log_then_interrupt)
        yield


def train_until_step(step, config, run_directory, signal_number=signal.SIGINT):
    with interrupt_at_step(step, signal_number):
        cifar10.train(config, {"run.dir": run_directory})


@contextlib.contextmanager
def force_executor(name):
    """Train with the "cpu" or the "xla" executor, and assert on exit that only that one ran.

    The CPU executor runs on the CPU device even on a GPU host; XLA runs on the default device.
    """
    import tensorflow as tf

    from cifar10.runtime import devices
    from cifar10.training import factory
    from cifar10.training.executors import CPUExecutor, XLAExecutor

    executor_types = []
    create_executor = factory.create_executor

    def get_runtime(train):
        runtime = dataclasses.replace(devices.get_runtime(train), xla=name == "xla")
        if name == "xla":
            return runtime
        cpu = tf.config.list_logical_devices("CPU")[0].name
        return dataclasses.replace(runtime, devices=[cpu], strategy=tf.distribute.get_strategy())

    def create_and_record_executor(*arguments):
        executor = create_executor(*arguments)
        executor_types.append(type(executor))
        return executor

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factory, "get_runtime", get_runtime)
        patch.setattr(factory, "create_executor", create_and_record_executor)
        yield
    expected = {"cpu": CPUExecutor, "xla": XLAExecutor}[name]
    assert set(executor_types) == {expected}, f"expected {expected}, but ran {executor_types}"


def intercept_step_submission(monkeypatch, wrapper):
    """Call `wrapper(submit, batch, state)` in place of each step's submission to the executor.

    `submit(batch)` starts the step, and returns a function that waits for its result.
    """
    from cifar10.training.step_runner import StepRunner

    start = StepRunner.submit

    def start_with_wrapper(runner, batch):
        def submit(batch):
            start(runner, batch)
            return runner._in_flight[-1][1]

        wrapper(submit, batch, runner._state)

    monkeypatch.setattr(StepRunner, "submit", start_with_wrapper)


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.socket()) for _ in range(count)]
        for server in servers:
            server.bind(("127.0.0.1", 0))
        return [server.getsockname()[1] for server in servers]


def create_subprocess_environment(**overrides):
    """Return os.environ without the TF_* variables that this process has set for itself."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    return environment | {"PYTHONPATH": str(ROOT)} | overrides


def start_training_process(*arguments, env=None, **options):
    """Start train.py in a subprocess. `env` holds additional environment variables."""
    return subprocess.Popen(
        [sys.executable, ROOT / "train.py", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=create_subprocess_environment(**env or {}),
        **options,
    )


def wait_for_output(process, status=0):
    """Wait until `process` exits with `status` and no traceback, and return its output."""
    # Decoded here because text mode would translate carriage returns.
    output = process.communicate(timeout=TIMEOUT_SECONDS)[0].decode()
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def wait_for_step(process, run_directory, step):
    """Wait until `process` has written `step` rows to metrics.csv."""
    metrics_path, deadline = Path(run_directory, "metrics.csv"), time.monotonic() + TIMEOUT_SECONDS
    while not metrics_path.exists() or metrics_path.read_bytes().count(b"\n") <= step:
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def compute_loss_in_plain_keras(*run_directories):
    """Return each model.keras's test loss on set.npz, in a process that cannot import cifar10."""
    script = (
        "import sys; sys.modules['cifar10'] = sys.modules['data_utils'] = None\n"
        "import keras, numpy\n"
        "data, loss = numpy.load('set.npz'), keras.losses.SparseCategoricalCrossentropy(True)\n"
        "for run in sys.argv[1:]:\n"
        "    model = keras.saving.load_model(run + '/model.keras')\n"
        "    print(float(loss(data['y_test'], model(data['x_test']))))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *run_directories], text=True)
    return list(map(float, output.split()))


def read_result(run_directory):
    return json.loads(Path(run_directory, "result.json").read_text())


def read_checkpoint_arrays(run_directory):
    """Return the arrays of the latest checkpoint by name, except for the metric windows."""
    arrays = CheckpointManager(Path(run_directory, "checkpoints")).read_latest().arrays
    return {name: array for name, array in arrays.items() if not name.startswith("metrics/")}


def read_logged_steps(directory, tag):
    """Return the steps of `tag` in the raw event files, without TensorBoard's purging."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    files = sorted(Path(directory).glob("events.*"))
    events = (event for file in files for event in LegacyEventFileLoader(str(file)).Load())
    return [event.step for event in events for value in event.summary.value if value.tag == tag]


def snapshot_directory(directory):
    """Return the modification time and the bytes of every file under `directory`."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def assert_same_state(actual_run, expected_run):
    """Assert that the arrays of the latest checkpoints are bit-identical."""
    actual, expected = read_checkpoint_arrays(actual_run), read_checkpoint_arrays(expected_run)
    assert actual.keys() == expected.keys()
    differing = [name for name in actual if actual[name].tobytes() != expected[name].tobytes()]
    assert not differing, differing


def assert_same_run(actual_run, expected_run):
    """Assert that the latest checkpoints and metrics.csv are bit-identical."""
    assert_same_state(actual_run, expected_run)
    actual, expected = (Path(run, "metrics.csv").read_bytes() for run in (actual_run, expected_run))
    assert actual == expected


def assert_runs_close(actual_run, expected_run, tolerance=1e-4):
    """Assert that checkpoints and losses agree within `tolerance`, relative and absolute."""
    actual, expected = read_checkpoint_arrays(actual_run), read_checkpoint_arrays(expected_run)
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)
    actual, expected = read_metrics(Path(actual_run)), read_metrics(Path(expected_run))
    for name in ("step", "objective", "train_loss", "test_loss"):
        np.testing.assert_allclose(actual[name], expected[name], tolerance, tolerance, err_msg=name)


def assert_same_run_and_events(actual_run, expected_run):
    """Like `assert_same_run`, and the TensorBoard logs have the same steps too."""
    assert_same_run(actual_run, expected_run)
    for split, tag in [("train", "loss"), ("test", "accuracy"), ("test", "full_accuracy")]:
        actual, expected = (Path(run, split) for run in (actual_run, expected_run))
        assert read_logged_steps(actual, tag) == read_logged_steps(expected, tag), (split, tag)
