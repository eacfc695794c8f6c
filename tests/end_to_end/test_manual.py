"""Runs the commands in README.md and docs/*.md. `pytest -m slow` runs every page."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sysconfig
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import ROOT, create_subprocess_environment, find_free_ports

from cifar10.cli import main
from cifar10.cli.command import split_arguments
from cifar10.config import parse_override, yaml_text
from cifar10.runs.directory import open_config

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FAST_PAGES = {"config.md"}
PAGE_TIMEOUT_SECONDS = 1800

SKIPPED_COMMAND = re.compile(
    r"""
      ^\s*(uv|pip|git|pytest)\s                     # installation, and this test suite
    | \bscripts[./]                                 # benchmarks
    | ^\s*tensorboard\s | --tensorboard             # servers that never exit
    | my-photos | photo\.jpg                        # the user's own images
    | (cifar10\ (train|sweep|reproduce)|train\.py)  # other recipes download data or weights
      (?!\s+(demo\b|runs/|\S+\.yaml))
    | \bruns/(quick|finetune)\b                     # the output of those recipes
    | cifar10\ data\ \w+\ cifar                     # downloads a dataset
    """,
    re.VERBOSE,
)
FENCED_BLOCK = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FILE_NAME_COMMENT = re.compile(r"# ([\w./-]+\.\w+)\n")
TRAINING_COMMAND = re.compile(r"(?:\bcifar10 (train|sweep)\b|\btrain\.py)(.*)")
LOOPBACK_PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+")

# A bare `wait` returns 0 whatever the jobs' statuses, so it is replaced by a wait for each job.
SCRIPT_PREAMBLE = """
set -e -o pipefail
background_pids=()
trap '[[ -z $! ]] || background_pids[$!]=$!' DEBUG
wait() {
    (($#)) || set -- "${background_pids[@]}"
    for pid; do
        builtin wait "$pid" || exit
        unset "background_pids[pid]"
    done
}
"""

requires_bash = pytest.mark.skipif(
    os.name != "posix" or not shutil.which("bash"), reason="requires bash and process groups"
)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        """The name in the leading `# name.ext` comment of a YAML or Python block, or None."""
        match = FILE_NAME_COMMENT.match(self.text)
        return match[1] if match and self.language in ("yaml", "python") else None

    @property
    def commands(self):
        """The non-empty lines of a shell block, with continuation lines joined."""
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [line for line in lines if line.strip()]


def read_blocks(page):
    matches = FENCED_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [Block(language, textwrap.dedent(text)) for language, text in matches]


def list_commands(page):
    return [command for block in read_blocks(page) for command in block.commands]


def create_script(blocks):
    """Return a bash script that writes the named files and runs the commands, in page order."""
    lines = []
    for block in blocks:
        if block.file_name:
            lines.append(f"mkdir -p {Path(block.file_name).parent}")
            lines.append(f"printf %s {shlex.quote(block.text)} > {block.file_name}")
        lines += [":" if SKIPPED_COMMAND.search(line) else line for line in block.commands]
    script = "\n".join(lines)
    # The manual's fixed ports may belong to another process on this machine.
    ports = set(LOOPBACK_PORT.findall(script))
    free_ports = dict(zip(ports, find_free_ports(len(ports)), strict=True))
    script = LOOPBACK_PORT.sub(lambda match: str(free_ports[match[0]]), script)
    return f"{SCRIPT_PREAMBLE}\nset -v\n{script}\nwait\n"


def run_blocks(blocks, status=0):
    """Run `blocks` in the working directory, and assert that bash exits with `status`."""
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    log_path = Path(".output.log")
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            ["bash", "-c", create_script(blocks)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=create_subprocess_environment(PATH=search_path, HF_HUB_OFFLINE="1"),
            start_new_session=True,
        )
    try:
        process.wait(PAGE_TIMEOUT_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # background jobs outlive a failed script
    assert process.returncode == status, log_path.read_text(errors="replace")


@requires_bash
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in FAST_PAGES else pytest.mark.slow)
        for page in PAGES
        if not all(map(SKIPPED_COMMAND.search, list_commands(page)))
    ],
)
def test_page_commands_succeed(page):
    run_blocks(read_blocks(page))


@requires_bash
def test_cluster_example_succeeds():
    blocks = read_blocks(ROOT / "docs/devices.md")
    run_blocks([block for block in blocks if "TF_CONFIG" in block.text])
    assert list(Path().rglob("result.json")), "no TF_CONFIG example in devices.md finished a run"


@requires_bash
@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("true &\ntrue &\nwait", 0),
        ('for status in 3 0; do\nsh -c "exit $status" &\ndone\nsleep 0.1\nwait', 3),
        ("sh -c 'exit 3' &", 3),
        ("sh -c 'exit 3' | cat\ntrue", 3),
        ("uv run false", 0),
    ],
    ids=["success", "bare_wait", "no_wait", "pipeline", "skipped"],
)
def test_script_propagates_exit_status(text, status):
    run_blocks([Block("sh", text)], status)


def load_command_configs(command_name, argument_text):
    """Return the config of each run that `cifar10 <command_name> <argument_text>` would train."""
    lexer = shlex.shlex(argument_text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    tokens = itertools.takewhile(lambda token: token.strip("&|;<>"), lexer)
    arguments = [token for token in tokens if "$" not in token]  # only bash can expand these
    context = main.commands[command_name].make_context(command_name, arguments)
    (positional,) = (value for value in context.params.values() if isinstance(value, tuple))
    source, overrides = split_arguments(positional)
    if source.startswith("runs/"):  # exists only after an earlier command has run
        source = "demo"
    if command_name == "train":
        return [open_config(source, map(parse_override, overrides))]
    axes = [
        [(key, value) for value in yaml_text.parse(f"[{values}]", key)]
        for key, _, values in (override.partition("=") for override in overrides)
    ]
    return [open_config(source, combination) for combination in itertools.product(*axes)]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(map(TRAINING_COMMAND.search, list_commands(page)))],
    ids=lambda page: page.name,
)
def test_training_commands_parse_into_valid_configs(page):
    for block in read_blocks(page):
        if block.file_name:
            Path(block.file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file_name).write_text(block.text, encoding="utf-8")
        for match in filter(None, map(TRAINING_COMMAND.search, block.commands)):
            if "--help" not in match[2]:
                assert load_command_configs(match[1] or "train", match[2]), match[0]
