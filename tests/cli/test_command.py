import numpy as np
from helpers import run_cli


def test_memory_error_is_reported(monkeypatch):
    monkeypatch.setattr("data_utils.reading.demo_data", lambda _: np.empty(2**60, np.uint8))
    assert "Out of memory" in run_cli("train", "demo", status=1).stderr
