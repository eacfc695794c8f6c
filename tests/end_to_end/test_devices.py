import subprocess
import sys
from pathlib import Path

import numpy as np
from helpers import (
    assert_runs_close,
    create_recipe_overrides,
    create_subprocess_environment,
    force_executor,
    read_result,
    run_cli,
    start_training_process,
    wait_for_output,
    write_npz,
)

from cifar10.runs.history import read_metrics


def test_every_model_family_trains_equivalently_without_onednn(get_recipe_run):
    recipes = ("quick", "fast94", "airbench94", "tutorial", "resnet9", "resnet20", "wrn28-10")
    data_path = write_npz("set.npz")
    runs = {name: create_recipe_overrides(name, data_path) | {"run.dir": name} for name in recipes}
    script = f"import cifar10\nfor run in {runs}.items(): cifar10.train(*run)"
    environment = create_subprocess_environment(TF_ENABLE_ONEDNN_OPTS="0")
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    for name in recipes:
        actual, expected = (read_metrics(run) for run in (Path(name), get_recipe_run(name)))
        np.testing.assert_allclose(actual["objective"], expected["objective"], 2e-2, err_msg=name)


def test_cpus_without_bfloat16_train_equivalently_in_float32():
    variables = {"TF_ENABLE_ONEDNN_OPTS": "0", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    overrides = ["train.steps=30", "log.evaluate_every=0"]
    processes = [
        start_training_process("demo", *overrides, f"run.dir={name}", env={name: value})
        for name, value in variables.items()
    ]
    assert all("in float32" in wait_for_output(process) for process in processes)
    first, second = (read_metrics(Path(name))["objective"] for name in variables)
    np.testing.assert_allclose(first[:3], second[:3], rtol=1e-2)
    assert max(first[-1], second[-1]) < 0.9 * first[0]


def test_two_devices_match_single_device(tiny_config):
    # Covers a change of resolution, and the short last batch of an epoch at step 5.
    overrides = ["model.options.dropout=0", "train.resolutions=[{size: 24, until: 2}]"]
    with force_executor("cpu"):
        run_cli("train", tiny_config, *overrides, "run.dir=one")
    process = start_training_process(tiny_config, *overrides, "train.devices=2", "run.dir=two")
    wait_for_output(process)
    assert read_result("two")["hardware"]["replicas"] == 2
    assert_runs_close("two", "one")
