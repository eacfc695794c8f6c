import os
import subprocess
import sys
from pathlib import Path

from cifar10 import terminal


def test_formatted_command_round_trips_through_shell(monkeypatch):
    monkeypatch.delenv("UV_RUN_RECURSION_DEPTH", raising=False)
    arguments = [os.path.join("runs", "a-lr=0.1"), "my run & 'more'"]
    Path("show.py").write_text("import sys; print(*sys.argv[1:], sep='\\n')")
    command = terminal.format_command(sys.executable, "show.py", *arguments)
    assert subprocess.check_output(command, shell=True, text=True).splitlines() == arguments
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    assert terminal.format_command("tensorboard") == "uv run tensorboard"
