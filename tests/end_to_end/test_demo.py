import re

from helpers import read_result, start_training_process, wait_for_output


def test_demo_trains_with_clean_output():
    output = wait_for_output(start_training_process("demo", "--tensorboard"))
    assert "demo data" in output
    assert "tensorboard --logdir runs/demo" in output
    assert "TensorBoard is at http://127.0.0.1:" in output
    assert not re.search(r"WARNING|oneDNN|cuda|\r", output)
    assert read_result("runs/demo")["test_accuracy"] > 0.85
