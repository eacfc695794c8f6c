from pathlib import Path

import numpy as np
from helpers import (
    assert_same_state,
    evaluate_run,
    read_logged_steps,
    read_result,
    run_cli,
    write_npz,
)


def test_test_labels_do_not_affect_training_or_model_selection(tiny_config):
    reports = []
    for name, labels in {"true": np.arange(37) % 3, "scrambled": np.arange(37) // 13}.items():
        write_npz(f"{name}.npz", y_test=labels)
        overrides = [f"data.path={name}.npz", "data.validation_size=15", f"run.dir={name}"]
        overrides += ["optimizer.adamw_lr=1e-9,0.05", "optimizer.lr=1e-9", "train.resolutions=[]"]
        reports.append(run_cli("sweep", tiny_config, *overrides).stdout)
    assert all("by validation accuracy: optimizer.adamw_lr=0.05" in text for text in reports)
    for runs in zip(*(sorted(Path(name).iterdir()) for name in ("true", "scrambled")), strict=True):
        assert_same_state(*runs)
        true, scrambled = (read_result(run) for run in runs)
        assert true["best_step"] == scrambled["best_step"]
        assert read_logged_steps(runs[0] / "validation", "loss") == list(range(1, 31))
        best = evaluate_run(runs[0], "--best")
        assert best["steps"] == true["best_step"]
