"""Records the code this user has trained with. Only that code is executed from a run directory."""

import contextlib
import hashlib
from collections.abc import Iterable
from importlib.machinery import all_suffixes
from pathlib import Path

import platformdirs

from cifar10 import user_code
from cifar10.errors import InputError


def _get_marker_path(entry: str) -> Path:
    name = hashlib.sha256(entry.encode()).hexdigest()
    return platformdirs.user_data_path("cifar10") / "trusted" / name


def _collect_entries(references: Iterable[str]) -> dict[str, Path]:
    """Map each entry that must be trusted (a file's hash, or hash:function) to its file."""
    entries = {}
    for reference in references:
        file, function = user_code.get_file(reference), reference.rpartition(":")[2]
        entries[f"{user_code.hash_code(file)}:{function}"] = file
        files = (file, *user_code.find_imported_files(reference).values())
        entries |= {user_code.hash_code(path): path for path in files}
    return entries


def mark_trusted(references: Iterable[str], *texts: str) -> None:
    with contextlib.suppress(OSError):  # if the write fails, the user is just asked again
        for marker in map(_get_marker_path, [*_collect_entries(references), *texts]):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def is_trusted(text: str) -> bool:
    return _get_marker_path(text).exists()


def check_trusted(run_dir: Path, references: list[str]) -> None:
    """Raise InputError if `references`, or any importable file in `run_dir`, is untrusted."""
    if not references:
        return
    entries = _collect_entries(references).items()
    untrusted = [file for entry, file in entries if not is_trusted(entry)]
    if any(user_code.get_file(r).resolve().is_relative_to(run_dir.resolve()) for r in references):
        files = (f for f in run_dir.rglob("*") if f.name.endswith(tuple(all_suffixes())))
        untrusted += [
            f for f in files if f.suffix != ".py" or not is_trusted(user_code.hash_code(f))
        ]
    if untrusted:
        raise create_untrusted_error(run_dir, untrusted[0])


def create_untrusted_error(run_dir: Path, file: Path) -> InputError:
    return InputError(
        f"{run_dir} needs to execute the code in {file}, which you have not trained with. "
        "Read it and the run's config.yaml first. If you trust them, add --trust-code "
        "(from Python, trust_code=True)."
    )
