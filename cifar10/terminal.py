"""Terminal output: messages, tables, and a progress bar (log lines in a file or pipe)."""

import contextlib
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import oslex
from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 10


def print_message(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not abort training
        tqdm.write(message)
        sys.stdout.flush()


def format_command(*arguments: str | Path) -> str:
    """Quote a command for this platform's shell. Under uv, add `uv run`: its PATH is not shared."""
    runner = ["uv", "run"] if "UV_RUN_RECURSION_DEPTH" in os.environ else []
    return oslex.join([*runner, *map(str, arguments)])


def format_install_hint(extra: str) -> str:
    return f'In the project directory, run: uv sync --extra {extra} (or pip install ".[{extra}]")'


def format_train_command(run_dir: Path) -> str:
    """Return the command that resumes `run_dir`, using this process's entry point."""
    python = Path(sys.executable).stem if os.name == "nt" else Path(sys.executable).name
    module = [python, "-m", "cifar10", "train"]
    entry_points = {"train.py": [python, sys.argv[0]], "__main__.py": module}
    return format_command(*entry_points.get(Path(sys.argv[0]).name, ["cifar10", "train"]), run_dir)


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard output to stderr at the file descriptor level, which includes C++ libraries."""
    saved_stderr = os.dup(2)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Format `rows` as left-aligned columns, with each cell as `str` prints it."""
    from tabulate import tabulate  # importing it at module level would slow down `--help`

    cells = [[str(cell) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)


def format_wrapped_table(rows: Sequence[Sequence[str]]) -> str:
    """Fit `rows` to the terminal width: wrap long cells, and move extra columns to more tables."""
    width = max(40, shutil.get_terminal_size().columns)
    key_width = min(max(len(row[0]) for row in rows), width * 2 // 5)
    column_count = min(len(rows[0]) - 1, max(1, (width - key_width) // 18))
    widths = [key_width, *[(width - key_width) // column_count - 2] * column_count]
    tables = (
        # Not tabulate's `maxcolwidths`, which raises ValueError on a cell such as "1,000".
        [list(map(textwrap.fill, [row[0], *row[start:]], widths, strict=False)) for row in rows]
        for start in range(1, len(rows[0]), column_count)
    )
    return "\n\n".join(map(format_table, tables))


class ProgressBar:
    def __init__(self, step: int, total_steps: int) -> None:
        interactive = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            initial=step,
            total=total_steps,
            file=sys.stdout,
            bar_format="{bar} {n_fmt}/{total_fmt} {elapsed}<{remaining}{postfix}",
            leave=False,
            dynamic_ncols=True,
            smoothing=0.05,
            disable=not interactive,
        )
        self._total_steps = total_steps
        self._last_log = (step, time.monotonic())
        self._first_step = step + 1

    def advance(self, step: int, status: str) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update()
            return
        last_step, seconds = self._last_log[0], time.monotonic() - self._last_log[1]
        if seconds >= _LOG_INTERVAL_SECONDS or step == self._first_step:
            remaining = seconds / (step - last_step) * (self._total_steps - step)
            eta = "" if step == self._first_step else f", ETA {tqdm.format_interval(remaining)}"
            print_message(f"step {step}/{self._total_steps}: {status}{eta}")
            self._last_log = (step, time.monotonic())

    def close(self) -> None:
        self._bar.close()
