import ctypes
import os
import sys
import types
from pathlib import Path

import pytest
from helpers import run_cli
from numpy._core._multiarray_umath import __cpu_features__

from cifar10.runtime import hardware


@pytest.mark.parametrize(
    ("has_instructions", "environment", "expected"),
    [
        (True, {}, True),
        (True, {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, True),
        (True, {"ONEDNN_MAX_CPU_ISA": "AVX2"}, False),
        (True, {"TF_ENABLE_ONEDNN_OPTS": "0"}, False),
        (False, {}, False),
    ],
)
def test_bfloat16_is_never_emulated_by_default(
    has_instructions, environment, expected, monkeypatch
):
    monkeypatch.setitem(__cpu_features__, "AVX512BF16", has_instructions)
    defaults = {"ONEDNN_MAX_CPU_ISA": "", "TF_ENABLE_ONEDNN_OPTS": "1"}
    for name, value in (defaults | environment).items():
        monkeypatch.setenv(name, value)
    assert hardware.cpu_has_bfloat16() is expected


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc/cpuinfo")
def test_bfloat16_detection_matches_proc_cpuinfo(monkeypatch):
    for name in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "TF_ENABLE_ONEDNN_OPTS"):
        monkeypatch.delenv(name, raising=False)
    expected = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    assert hardware.cpu_has_bfloat16() is expected
    assert __cpu_features__["AVX512BF16"] == expected  # fails if NumPy renames the key


@pytest.mark.parametrize("gpu_count", [0, 1])
def test_gpu_unusable_by_tensorflow_is_reported(gpu_count, minimal_config, monkeypatch):
    def get_device_count(pointer):
        pointer._obj.value = gpu_count

    driver = types.SimpleNamespace(cuInit=lambda _: 0, cuDeviceGetCount=get_device_count)
    load_library = ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name: driver if "cuda" in str(name) else load_library(name)
    )
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda _: [])
    output = run_cli("train", minimal_config, "train.steps=1").stdout
    assert output.count("WSL2" if os.name == "nt" else "--extra cuda") == gpu_count
