import json

import pytest
from helpers import find_free_ports, run_cli


@pytest.mark.parametrize(("rank", "missing"), [(0, "127.0.0.1:1"), (1, "the chief at")])
def test_rendezvous_timeout_names_missing_worker(tiny_config, rank, missing, monkeypatch):
    addresses = [f"127.0.0.1:{find_free_ports(1)[0]}", "127.0.0.1:1"]
    tf_config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(tf_config))
    assert (
        f"No response from {missing}"
        in run_cli("train", tiny_config, "run.wait_seconds=0.3", status=1).stderr
    )
