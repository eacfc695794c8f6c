import subprocess
import sys

from helpers import ROOT, run_cli


def test_help_and_input_errors_do_not_import_tensorflow():
    for arguments in (["--help"], ["demo", "trian.steps=1"], ["data.path=nowhere"]):
        command = [sys.executable, "-X", "importtime", ROOT / "train.py", *arguments]
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == (0 if arguments == ["--help"] else 2)
        imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
        assert "click" in imported
        assert not imported & {"tensorflow", "keras"}
        assert "Traceback" not in process.stderr


def test_unknown_recipe_suggests_closest_name():
    assert "Did you mean quick" in run_cli("train", "quik", status=2).stderr
