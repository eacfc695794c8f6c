import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TEST_IMAGES, run_cli
from model_helpers import compute_keras_logits, compute_softmax
from PIL import Image


def test_predict_output_formats_and_input_errors(run_copy):
    Path("in/deeper").mkdir(parents=True)
    for name, image in zip(
        ["in/2.png", "in/10.png", "in/deeper/=1.PNG"], TEST_IMAGES, strict=False
    ):
        Image.fromarray(image).save(name)
    Image.fromarray(TEST_IMAGES[1]).resize((99, 50)).save("big.jpg")
    rows = json.loads(run_cli("predict", run_copy, "in", "big.jpg", "--json").stdout)
    assert [row["class"] for row in rows] == ["red", "green", "blue", "green"]
    actual = [list(row["probabilities"].values()) for row in rows[:3]]
    np.testing.assert_allclose(
        actual, compute_softmax(compute_keras_logits(run_copy, TEST_IMAGES[:3])), atol=1e-5
    )
    assert (
        run_cli("predict", run_copy, "in", "--kaggle").stdout
        == "id,label\n2,red\n10,green\n'=1,blue\n"
    )
    (row,) = csv.DictReader(io.StringIO(run_cli("predict", run_copy, "in/2.png", "--csv").stdout))
    assert float(row["red"]) == pytest.approx(actual[0][0], abs=1e-5)
    assert run_cli("predict", run_copy, "big.jpg").stdout.splitlines()[1].startswith("green")
    Image.fromarray(TEST_IMAGES[0]).save("in/deeper/2.jpg")
    rejected = run_cli("predict", run_copy, "in", "--kaggle", status=2)
    assert ("id 2" in rejected.stderr, rejected.stdout) == (True, "")
    Path("bad.png").write_text("")
    assert "bad.png" in run_cli("predict", run_copy, "bad.png", status=2).stderr
