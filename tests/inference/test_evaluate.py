from pathlib import Path

import numpy as np
from helpers import (
    TEST_IMAGES,
    TEST_LABELS,
    evaluate_run,
    read_logged_steps,
    read_result,
    run_cli,
    write_npz,
)
from PIL import Image


def test_interrupted_run_can_be_evaluated(stopped_run):
    assert evaluate_run(stopped_run)["steps"] == 17


def test_evaluate_matches_result_json(run_copy):
    report, result = evaluate_run(run_copy), read_result(run_copy)
    for key in ("test_accuracy", "test_loss", "test_images", "steps"):
        assert report[key] == result[key]
    assert [class_report["images"] for class_report in report["classes"].values()] == [13, 12, 12]
    assert "95% interval" in run_cli("evaluate", run_copy).stdout


def test_classes_are_matched_by_name(run_copy):
    write_npz("other.npz", y_test=2 - TEST_LABELS, class_names=["Blue", "green", "red"])
    assert (
        evaluate_run(run_copy, "data.path=other.npz")["test_loss"]
        == evaluate_run(run_copy)["test_loss"]
    )
    write_npz("wrong.npz", class_names=["blue", "red", "green"])
    report = evaluate_run(run_copy, "data.path=wrong.npz")
    assert report["test_accuracy"] < 0.1
    assert read_logged_steps(report["pictures"], "mistakes") == [30]
    assert Image.open(Path(report["pictures"], "confusion.png")).width > 300
    write_npz("unknown.npz", class_names=["red", "green", "pink"])
    assert "'pink'" in run_cli("evaluate", run_copy, "data.path=unknown.npz", status=2).stderr
    np.savez("unsplit.npz", images=TEST_IMAGES, labels=TEST_LABELS)
    assert evaluate_run(run_copy, "data.path=unsplit.npz")["test_images"] == 37
