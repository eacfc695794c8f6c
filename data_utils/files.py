"""Listing, reading and writing files safely."""

import atexit
import contextlib
import errno
import functools
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import tenacity

from data_utils.errors import DataError, reading

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp"),
    *(".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
)
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}


def cache_folder() -> Path:
    """Where downloads and decoded images are kept."""
    return Path(os.environ.get("CIFAR10_CACHE") or platformdirs.user_cache_path("cifar10"))


def writable_cache() -> Path:
    """The cache folder; or, if that is read-only, one that lasts as long as this process."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError:
        return _stand_in_cache()
    return cache_folder()


@functools.cache
def _stand_in_cache() -> Path:
    log.warning(
        "%s is read-only, so nothing is kept for next time. Set CIFAR10_CACHE.", cache_folder()
    )
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(scratch(Path(tempfile.mkdtemp(prefix="cifar10-"))))


@contextlib.contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty folder that goes when the block ends, or the process does, even by `kill -9`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    sweep = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
    command = [sys.executable, "-IS", "-c", sweep, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's content by name, without what operating systems and our own runs leave there."""
    with os.scandir(folder) as found:
        visible = [e for e in found if _is_visible(e) and not (e.is_dir() and _holds_runs(e.path))]
    return sorted(visible, key=lambda entry: entry.name)


def _is_visible(entry: os.DirEntry[str]) -> bool:
    return entry.name[0] != "." and entry.name.lower() not in _SYSTEM_FILES


def _holds_runs(folder: str, depth: int = 3) -> bool:
    """Whether it is a run folder, or has nothing but such folders in it."""
    if any(os.path.exists(os.path.join(folder, mark)) for mark in ("run.json", ".cifar10.lock")):
        return True
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        inside = (e.is_dir() and _holds_runs(e.path, depth - 1) for e in found if _is_visible(e))
        return depth > 0 and next(inside, False) and all(inside)
    return False


def subfolders(path: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(path) if entry.is_dir()] if path.is_dir() else []


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that exists in `folder`, in any letter case."""
    present = {entry.name.lower(): entry.path for entry in entries(folder)}
    return next((Path(present[name.lower()]) for name in names if name.lower() in present), None)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def image_files(folder: str | Path, quietly: bool = False) -> list[str]:
    """Every image below `folder`. Other files are left out, and reported unless `quietly`."""
    images, others = images_and_others(folder)
    if not quietly:
        report_others(others)
    return images


def images_and_others(folder: str | Path) -> tuple[list[str], list[str]]:
    files = list(_walk(str(folder), frozenset()))
    images = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)]
    return images, sorted(set(files).difference(images))


def report_others(others: list[str]) -> None:
    if others:
        log.warning("Left out %d file(s) that are not images, such as %s.", len(others), others[0])


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        raise DataError(f"{folder} links back to a folder that contains it. Remove the link.")
    for entry in entries(folder):
        yield from _walk(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def text_lines(path: Path) -> list[str]:
    with reading(path, "text", "Save it as UTF-8."):
        return path.read_text(encoding="utf-8-sig").split("\n")


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `target` in one step, and only if the block succeeds."""
    workshop = target.with_name(f".{target.name}.partial")
    shutil.rmtree(workshop, ignore_errors=True)  # left by a killed process
    workshop.mkdir(parents=True)
    try:
        draft = workshop / target.name
        yield draft
        sync(draft)
        move(draft, target)
        sync(target.parent)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


@contextlib.contextmanager
def creating(target: Path) -> Iterator[Path]:
    """Like `replacing`, for a path that the user chose: whatever is there is never overwritten."""
    if os.path.lexists(target):
        raise DataError(f"{target} already exists. Choose another output, or remove it first.")
    with replacing(target) as draft:
        yield draft


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, would survive a power cut."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Network shares and WSL's mounts may not offer it. Any other error means lost data.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(PermissionError),
    wait=tenacity.wait_fixed(0.05),
    stop=tenacity.stop_after_delay(5),
    reraise=True,
)
def move(source: Path, target: Path) -> None:
    """On Windows this has to wait for whoever is reading either file, such as a virus scanner."""
    source.replace(target)


def discard(path: Path) -> None:
    """Remove a file that does no harm if it stays, as it must on Windows while it is being read."""
    with contextlib.suppress(PermissionError):
        path.unlink(missing_ok=True)


def spreadsheet_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
