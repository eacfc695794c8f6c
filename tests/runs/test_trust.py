import shutil
import sys
from pathlib import Path

import pytest
from helpers import TRAIN_IMAGES, evaluate_run, run_cli, switch_user, train_until_step
from PIL import Image


@pytest.mark.parametrize("custom_layer", [False, True])
def test_untrusted_code_requires_trust_code_flag(user_project, custom_layer, monkeypatch):
    user_project.write_text(
        user_project.read_text().replace(
            "build", f"build, options: {{custom_layer: {custom_layer}}}"
        )
    )
    train_until_step(2, user_project, "run")
    shutil.rmtree("parts")
    for name in ("net.py", "ran"):
        Path(name).unlink()
    run_cli("evaluate", "run")
    switch_user(monkeypatch, "other-user")
    Path("ran").unlink(missing_ok=True)
    for name in [name for name in sys.modules if name.startswith("net_")]:
        del sys.modules[name]  # so that an import would execute it again
    assert "--trust-code" in run_cli("train", "run", status=2).stderr
    Image.fromarray(TRAIN_IMAGES[0]).save("a.png")
    for arguments in (["evaluate", "run"], ["predict", "run", "a.png"]):
        assert (
            "--trust-code" in run_cli(*arguments, status=2 * custom_layer).stderr
        ) == custom_layer
    assert not Path("ran").exists()
    assert evaluate_run("run", "--trust-code")["steps"] == 2
    assert Path("ran").exists() == custom_layer


def test_code_added_to_trusted_run_is_rejected(user_project):
    train_until_step(2, user_project, "run")
    Path("net.py").unlink()
    Path("run/own-code/extra.py").write_text("print('surprise')")
    assert "extra.py" in run_cli("train", "run", status=2).stderr
    Path("run/own-code/extra.py").rename("run/own-code/parts/__init__.py")
    assert "has changed" in run_cli("train", "run", status=2).stderr
