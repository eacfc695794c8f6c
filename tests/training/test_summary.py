from helpers import run_cli


def test_small_dataset_prints_finetune_hint(minimal_config):
    assert "finetune" in run_cli("train", minimal_config, "train.steps=1").stdout
